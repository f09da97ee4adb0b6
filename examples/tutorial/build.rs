//! Generates bindings for libpng's simplified interface, and links the system's libpng into a module.

fn main() {
    halite_bind::Bind::new("png.h").only("png_image_*").archive("png").archive("z").compile("png");
}
