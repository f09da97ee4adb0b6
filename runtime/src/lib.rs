//! Loads, confines and calls Halite modules.
