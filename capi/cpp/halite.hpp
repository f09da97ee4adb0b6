// The C++17 interface to the Halite runtime, on which the bindings from `halite bind` are built.
//
// - A function throws halite::error when it fails. Its twin, which starts with try_ or takes std::nothrow, returns a
//   halite::result instead. Without exceptions, the throwing one ends the program with the message.
// - An instance, with its pointers and callbacks, is for one thread at a time.
// - A pointer that outlives its buffer, a reset or its instance, or that is given to another instance, is an error.
#pragma once

#include "halite/instance.hpp"
