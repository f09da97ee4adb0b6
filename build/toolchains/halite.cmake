# cmake -B build --toolchain halite.cmake
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(ENV{CC} "halite cc")
set(ENV{CXX} "halite c++")
set(CMAKE_CROSSCOMPILING_EMULATOR halite run --dir . --dir ${CMAKE_BINARY_DIR} --dir-ro ${CMAKE_SOURCE_DIR})

# As in a link, an archive comes before a shared library. CMake reads this file again after its own defaults.
set(CMAKE_USER_MAKE_RULES_OVERRIDE ${CMAKE_CURRENT_LIST_FILE})
set(CMAKE_FIND_LIBRARY_SUFFIXES .a .so)
