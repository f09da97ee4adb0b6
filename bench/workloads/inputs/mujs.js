// A small Lisp that compiles to closures, and particles as objects.
function read(tokens) {
    var token = tokens.pop(), list = [];
    if (token !== '(') return isNaN(token) ? token : Number(token);
    while (tokens[tokens.length - 1] !== ')') list.push(read(tokens));
    tokens.pop();
    return list;
}
function compile(form) {
    if (typeof form === 'number') return function () { return form; };
    if (typeof form === 'string') return function (scope) { return scope[form]; };
    var parts = form.slice(1).map(compile), head = form[0];
    if (head === 'if') return function (scope) { return parts[parts[0](scope) ? 1 : 2](scope); };
    return function (scope) { return library[head].apply(null, parts.map(function (part) { return part(scope); })); };
}
var body = compile(read('(if (< k 1) 1 (if (< n (+ k 1)) 1 (+ (choose (- n 1) (- k 1)) (choose (- n 1) k))))'
    .match(/[()]|[^\s()]+/g).reverse()));
var library = {
    '+': function (a, b) { return a + b; },
    '-': function (a, b) { return a - b; },
    '<': function (a, b) { return a < b; },
    choose: function (n, k) { return body({n: n, k: k}); }
};

function Vector(x, y) { this.x = x; this.y = y; }
Vector.prototype.plus = function (other, scale) { return new Vector(this.x + other.x * scale, this.y + other.y * scale); };
var particles = [], cells = {};
for (var i = 0; i < 200; i++) particles.push({place: new Vector(i, i * i % 71), speed: new Vector(i % 7, -(i % 5))});
for (var step = 0; step < 70; step++) particles.forEach(function (particle) {
    particle.speed = particle.speed.plus(particle.place, -0.01);
    particle.place = particle.place.plus(particle.speed, 0.5);
    var cell = Math.floor(particle.place.x / 16) + ':' + Math.floor(particle.place.y / 16);
    cells[cell] = (cells[cell] || 0) + 1;
});
// The engine's stack is small, so the recursion is shallow and repeated.
for (var total = 0, round = 0; round < 600; round++) total += library.choose(5, round % 5);
var result = JSON.stringify([total, cells]);
