//! A wrong interface is refused, with its line and a remedy.

use crate::toy;

/// A change to the toy's interface, and what must be said of it.
const MISTAKES: [(&str, &str, &str); 26] = [
    ("text = string; ", "", "toy.wrap: `toy_repeat.text` (`const char *`) is not described; say what it is"),
    (
        "function toy_get_part: result = handle\n",
        "",
        "`toy_get_part.result` (`toy_part *`) is not described; say `new`",
    ),
    ("owned string", "string", "toy.wrap:17: `toy_repeat.result`: say how long it lasts"),
    ("text = string", "text = out[times]", "toy.wrap:17: `toy_repeat.text`: it points to const"),
    ("text = string", "text = in[time]", "`time` is neither a parameter (text, times) nor an integer constant"),
    ("text = string", "text = in[result]", "`result` is not known before the call"),
    ("text = string", "txt = string", "toy.wrap:17: `toy_repeat` has no parameter `txt`"),
    ("text = string", "text = strung", "toy.wrap:17: expected a description: in, out"),
    ("in[count]", "in[count", "toy.wrap:6: expected `]`, but the clause ends"),
    ("function toy_close", "function toy_shut", "toy.wrap:12: the header and the library have no function `toy_shut`"),
    ("struct toy_node: children = in[count]\n", "", "`toy_node.children` (`struct toy_node *`) is not described"),
    (" if type == TOY_TEXT", "", "is in a union, so it needs an `if`"),
    ("; calls toy_reader", "", "no function may call `toy_reader`; add `calls toy_reader`"),
    ("handle toy toy_part", "handle toy_part", "the header does not define `toy`; add a line `handle toy`"),
    ("second = callback second_visitor; ", "", "`toy_visit`: it takes two callbacks `toy_visitor`; give one a name"),
    ("callback second_visitor;", "callback toy_reader;", "the callback `toy_reader` has another type elsewhere"),
    ("$2 = out", "result = out", "`toy_label_of.$2` (`toy_label *`) is not described"),
    ("path to read", "path", "expected `to read`, `to write` or `to append`"),
    ("out[room] string", "out string", "room for a string is `out[LENGTH] string`"),
    ("tracks toy_tell; ", "", "`growth` is known only after a call that says `tracks`"),
    ("tracks toy_tell", "tracks toy_print", "there is no supported function `toy_print`"),
    ("tracks toy_tell", "tracks toy_act", "`toy_act` must take only this function's first object"),
    ("toy_close: $1 = free", "toy_close: $1 = free; tracks toy_tell", "neither makes nor frees an object"),
    ("toy_release: $1 = free; ", "toy_release: ", "`refuses if` needs a parameter that is `free`"),
    ("toy_print: unsupported", "toy_print: format = string", "`toy_print`: it is variadic, so it cannot cross"),
    ("library toy", "libary toy", "toy.wrap:2: a statement starts with header, library"),
];

#[test]
fn mistakes_are_explained_and_write_nothing() {
    let (scratch, right) = (toy(), include_str!("toy.wrap"));
    for (old, new, message) in MISTAKES {
        assert!(right.contains(old), "{old}");
        scratch
            .write("toy.wrap", right.replacen(old, new, 1))
            .halite("wrap toy.wrap --with toy.c -o out")
            .failed(1, &[message]);
    }
    scratch.halite("wrap zlip -o out").failed(1, &["a file, or one of bzip2, expat, xz, zlib, zstd"]);
    assert!(!scratch.path("out").exists());
}
