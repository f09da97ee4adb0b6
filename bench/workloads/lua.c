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

int main(void) {
    double start = cpu_seconds();
    lua_State *lua = luaL_newstate();
    luaL_openlibs(lua);
    CHECK(luaL_dostring(lua, script) == LUA_OK);
    return finish(start, lua_tostring(lua, -1), lua_rawlen(lua, -1));
}
