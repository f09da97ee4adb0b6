// Calls, closures, prototypes, objects as maps, strings and JSON.
var state = 1;
function random(limit) { return (state = state * 16807 % 2147483647) % limit; }
function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }

function Tree(key) { this.key = key; this.left = this.right = null; }
Tree.prototype.insert = function (key) {
    var side = key < this.key ? 'left' : 'right';
    if (this[side]) this[side].insert(key); else this[side] = new Tree(key);
};
Tree.prototype.each = function (visit) {
    if (this.left) this.left.each(visit);
    visit(this.key);
    if (this.right) this.right.each(visit);
};

var tree = new Tree(50000), counts = {}, words = [];
for (var i = 0; i < 6000; i++) tree.insert(random(100000));
tree.each(function (key) { words.push('w' + (key * key % 1009).toString(36)); });
words.join(' ').replace(/w(\w)(\w*)/g, function (all, first, rest) { return rest + first.toUpperCase(); })
    .split(' ').forEach(function (word) { counts[word] = (counts[word] || 0) + 1; });
var ranked = Object.keys(counts).map(function (word) { return {word: word, count: counts[word], tags: [word.length]}; });
ranked.sort(function (a, b) { return b.count - a.count || (a.word < b.word ? -1 : +(a.word > b.word)); });
for (i = 0; i < 10; i++) ranked = JSON.parse(JSON.stringify(ranked));
JSON.stringify([fib(23), ranked.filter(function (entry) { return entry.count > 5; })]);
