/* Lua's standard libraries, without those that need an operating system. */
#include <lauxlib.h>
#include <lualib.h>

void luaL_openlibs(lua_State *lua) {
    luaL_requiref(lua, LUA_GNAME, luaopen_base, 1);
    luaL_requiref(lua, LUA_STRLIBNAME, luaopen_string, 1);
    luaL_requiref(lua, LUA_TABLIBNAME, luaopen_table, 1);
    lua_pop(lua, 3);
}
