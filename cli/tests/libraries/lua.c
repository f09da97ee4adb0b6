#include "sample.h"
#include <lua5.4/lauxlib.h>
#include <lua5.4/lualib.h>

static const char script[] =
    "local function fib(n) return n < 2 and n or fib(n - 1) + fib(n - 2) end\n"
    "print('fib', fib(24), math.sin(1), 2^0.5, 7 // 2)\n"
    "print('pcall', pcall(error, 'thrown'))\n"
    "print('nested', pcall(function() assert(not pcall(string.rep)); return nil + 1 end))\n"
    "print('overflow', (pcall(function() local function f() return f() + 1 end f() end)))\n"
    "local squares = coroutine.wrap(function() for i = 1, 3 do pcall(coroutine.yield, i * i) end end)\n"
    "print('coroutine', squares(), squares(), squares())\n"
    "local words = {}\n"
    "for i = 1, 20000 do words[i] = ('%05d'):format(i * 7919 % 20011) end\n"
    "table.sort(words, function(a, b) return a > b end)\n"
    "collectgarbage()\n"
    "print('strings', words[1], select(2, table.concat(words):gsub('1(%d)1', '%1')))\n";

int main(void) {
    lua_State *state = luaL_newstate();
    luaL_openlibs(state);
    CHECK(luaL_dostring(state, script) == LUA_OK);
    lua_close(state);
}
