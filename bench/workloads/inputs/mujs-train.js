// A merge sort, a trie and templates, which share no code with mujs.js.
function mergeSort(items, before) {
    if (items.length < 2) return items;
    var half = items.length >> 1, merged = [];
    var a = mergeSort(items.slice(0, half), before), b = mergeSort(items.slice(half), before);
    for (var i = 0, j = 0; i < a.length || j < b.length;)
        merged.push(j === b.length || (i < a.length && before(a[i], b[j])) ? a[i++] : b[j++]);
    return merged;
}
function Trie() { this.children = {}; this.uses = 0; }
Trie.prototype.add = function (word) {
    this.uses++;
    if (word) (this.children[word.charAt(0)] || (this.children[word.charAt(0)] = new Trie())).add(word.substring(1));
};
function render(template, values) { return template.replace(/\{(\w+)\}/g, function (all, name) { return values[name]; }); }

var people = [], trie = new Trie();
for (var n = 0; n < 1200; n++) people.push({name: (n * 48271 % 65537).toString(16), age: n * 31 % 90});
var lines = mergeSort(people, function (a, b) { return a.name < b.name; }).map(function (person) {
    trie.add(person.name);
    return render('{name} is {age}', person);
});
var result = lines.join('\n') + trie.children.a.uses;
