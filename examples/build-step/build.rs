//! Builds C, assembly and the system's zlib into `OUT_DIR/digest.sbx`.

fn main() {
    halite_build::Build::new().files(["guest/digest.c", "guest/sum.s"]).archive("z").export("digest").compile("digest");
}
