#include "workload.h"
#include <lauxlib.h>
#include <lualib.h>

static const char script[] =
    "local function fib(n) if n < 2 then return n end return fib(n - 1) + fib(n - 2) end\n"
    "local function tree(d) if d == 0 then return {} end return {tree(d - 1), tree(d - 1)} end\n"
    "local function count(t) return t[1] and 1 + count(t[1]) + count(t[2]) or 1 end\n"
    "local nodes = 0 for _ = 1, 30 do nodes = nodes + count(tree(10)) end\n"
    "local sieve, primes = {}, 0\n"
    "for i = 2, 200000 do if not sieve[i] then primes = primes + 1 for j = i * i, 200000, i do sieve[j] = true end end end\n"
    "local x, v = 1.0, 0.0 for _ = 1, 1000000 do v = v - x * 0.001 x = x + v * 0.001 end\n"
    "local words = {} for i = 1, 15000 do words[i] = string.format('%x:%d', i * 7919 % 65521, i):upper() end\n"
    "table.sort(words, function(a, b) return a < b end)\n"
    "local _, matches = table.concat(words, ' '):gsub('%a%d', '%0')\n"
    "return table.concat({fib(28), nodes, primes, x, matches}, ' ')\n";

static const char training_script[] =
    "local Queue = {} Queue.__index = Queue\n"
    "function Queue.new() return setmetatable({first = 1, last = 0}, Queue) end\n"
    "function Queue:push(v) self.last = self.last + 1 self[self.last] = v end\n"
    "function Queue:pop() local v = self[self.first] self[self.first] = nil self.first = self.first + 1 return v end\n"
    "local queue, steps = Queue.new(), {[1] = 0} queue:push(1)\n"
    "while queue.first <= queue.last do local n = queue:pop()\n"
    "  for _, m in ipairs{n * 2, n + 7, n // 3} do if m < 30000 and not steps[m] then steps[m] = steps[n] + 1 queue:push(m) end end end\n"
    "local function moves(n, a, b, c) if n == 0 then return 0 end return moves(n - 1, a, c, b) + 1 + moves(n - 1, c, b, a) end\n"
    "local area = 0 for i = 1, 300000 do local x = i / 300000 area = area + 4 / (1 + x * x) end\n"
    "local lines, seen = {}, {} for i = 1, 8000 do lines[#lines + 1] = 'key' .. i % 977 .. '=' .. ('ab'):rep(i % 5) end\n"
    "for key, value in table.concat(lines, ';'):gmatch('(%w+)=(%a*)') do seen[key] = (seen[key] or 0) + #value end\n"
    "local keys = {} for key in pairs(seen) do keys[#keys + 1] = key end table.sort(keys)\n"
    "return string.format('%d %d %.3f %s', steps[29999], moves(17, 1, 2, 3), area, keys[500])\n";

int main(int argc, char **argv) {
    choose_input(argc, argv);
    double start = cpu_seconds();
    lua_State *lua = luaL_newstate();
    luaL_openlibs(lua);
    CHECK(luaL_dostring(lua, training ? training_script : script) == LUA_OK);
    return finish(start, lua_tostring(lua, -1), lua_rawlen(lua, -1));
}
