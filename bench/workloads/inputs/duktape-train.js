// An event queue, edit distances and a tokeniser, which share no code with duktape.js.
function Emitter() { this.listeners = {}; }
Emitter.prototype = {
    on: function (name, listener) { (this.listeners[name] = this.listeners[name] || []).push(listener); },
    emit: function (name) {
        var rest = Array.prototype.slice.call(arguments, 1), listeners = this.listeners[name];
        for (var i = 0; i < listeners.length; i++) listeners[i].apply(this, rest);
    }
};
function distance(a, b) {
    var row = [];
    for (var j = 0; j <= b.length; j++) row[j] = j;
    for (var i = 1; i <= a.length; i++) {
        var next = [i];
        for (j = 1; j <= b.length; j++)
            next[j] = Math.min(row[j] + 1, next[j - 1] + 1, row[j - 1] + (a.charAt(i - 1) === b.charAt(j - 1) ? 0 : 1));
        row = next;
    }
    return row[b.length];
}
function gcd(a, b) { return b === 0 ? a : gcd(b, a % b); }

var emitter = new Emitter(), log = '', stock = {}, total = 0;
emitter.on('sale', function (sale) { stock[sale.item] = (stock[sale.item] | 0) - sale.amount; });
emitter.on('sale', function (sale) { if (sale.amount > 3) log += sale.item + '=' + sale.amount / 4 + ';'; });
for (var n = 1; n < 3000; n++) emitter.emit('sale', {item: 'item' + n * 13 % 311, amount: gcd(n, 360360)});
for (var pattern = /([a-z]+\d+)=([\d.]+)/g, match; (match = pattern.exec(log));) total += parseFloat(match[2]);
for (var item in stock) total += distance(item, 'time' + stock[item]);
[total, Object.keys(stock).sort().slice(0, 20)].join();
