//! Generates the bindings, and builds a module for each from the system's libraries.

use halite_bind::Bind;

fn main() {
    Bind::new("jpeglib.h").archive("jpeg").compile("jpeg");

    let mut xml = Bind::new("libxml/parser.h");
    xml.include("/usr/include/libxml2").only("xmlReadMemory").only("xmlDocGetRootElement").only("xmlFreeDoc");
    xml.archive("xml2").archive("icuuc").archive("icudata").archive("lzma").archive("z").module().cpp(true);
    xml.compile("xml");

    let mut freetype = Bind::new("freetype/freetype.h");
    freetype.include("/usr/include/freetype2").archive("freetype").archive("png").archive("z");
    freetype.archive("brotlidec").archive("brotlicommon").compile("freetype");

    // This one is for the tests.
    Bind::new("../../bind/tests/data/features.h").file("../../bind/tests/data/features.c").compile("features");
}
