//! The system's own `libpng.a`, with no glue code: it decodes a picture, then survives a corrupt one.
//!
//! It needs Debian's `libpng-dev`. Pass a PNG file to decode that instead of the built-in picture.

use halite_runtime::zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};
use halite_runtime::{Config, Error, Instance, Module, Ptr, Raw, Result};
use std::time::Duration;

const EXPORTS: [&str; 3] = ["png_image_begin_read_from_memory", "png_image_finish_read", "png_image_write_to_memory"];
const PNG_FORMAT_RGBA: u32 = 3;
const NULL: Ptr<u8> = Ptr::NULL;

/// libpng's `png_image`. The layout is the host's own; only the pointer has another type.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PngImage {
    opaque: Raw<Ptr<u8>>,
    version: u32,
    width: u32,
    height: u32,
    format: u32,
    flags: u32,
    colormap_entries: u32,
    warning_or_error: u32,
    message: [u8; 64],
    padding: u32,
}

#[derive(Debug, PartialEq)]
struct Picture {
    width: u32,
    height: u32,
    pixels: Vec<[u8; 4]>,
}

fn decode(libpng: &mut Instance, file: &[u8]) -> Result<Picture> {
    let image = libpng.alloc_value(PngImage { version: 1, ..PngImage::new_zeroed() })?;
    let input = libpng.alloc_slice(file)?;
    let status = libpng.call("png_image_begin_read_from_memory", (image.ptr(), input.ptr(), input.len()))?;

    // The size is the guest's claim. It is read once, and the memory limit bounds it.
    let header @ PngImage { width, height, .. } = check(libpng, image.ptr(), status)?;
    libpng.write(image.ptr(), PngImage { format: PNG_FORMAT_RGBA, ..header })?;
    let output = libpng.alloc::<[u8; 4]>(width as usize * height as usize)?;
    let status = libpng.call("png_image_finish_read", (image.ptr(), NULL, output.ptr(), 0, NULL))?;
    check(libpng, image.ptr(), status)?;
    Ok(Picture { width, height, pixels: libpng.read_slice(output.slice())? })
}

fn encode(libpng: &mut Instance, &Picture { width, height, ref pixels }: &Picture) -> Result<Vec<u8>> {
    let header = PngImage { version: 1, width, height, format: PNG_FORMAT_RGBA, ..PngImage::new_zeroed() };
    let (image, input) = (libpng.alloc_value(header)?, libpng.alloc_slice(pixels)?);
    let output = libpng.alloc::<u8>(pixels.len() * 5 + 1024)?;
    let size = libpng.alloc_value(output.len())?;
    let arguments = (image.ptr(), output.ptr(), size.ptr(), 0, input.ptr(), 0, NULL);
    let status = libpng.call("png_image_write_to_memory", arguments)?;
    check(libpng, image.ptr(), status)?;
    libpng.read_slice(output.ptr().slice(libpng.read(size.ptr())?))
}

/// The image's header, or libpng's message if `status` says that it failed.
fn check(libpng: &Instance, image: Ptr<PngImage>, status: i32) -> Result<PngImage> {
    let image = libpng.read(image)?;
    let message = image.message.split(|&byte| byte == 0).next().unwrap_or_default();
    if status == 0 { Err(Error::host(format!("libpng says: {}", message.escape_ascii()))) } else { Ok(image) }
}

fn demonstrate(file: Option<Vec<u8>>) -> Result<(), Box<dyn std::error::Error>> {
    // A real project does this in its build script.
    let mut build = halite_build::Build::new();
    EXPORTS.iter().for_each(|&name| _ = build.export(name));
    let module = Module::new(build.archive("png").archive("z").archive("m").link()?)?;
    let config = Config::new().timeout(Duration::from_secs(10)).max_memory(512 << 20);
    let mut libpng = Instance::new(&module, &config)?;

    let pixels = (0..64 * 48).map(|index| [index as u8, (index / 64) as u8, 200, 255]).collect();
    let gradient = Picture { width: 64, height: 48, pixels };
    let encoded = encode(&mut libpng, &gradient)?;
    assert_eq!(decode(&mut libpng, &encoded)?, gradient);

    let file = file.unwrap_or(encoded);
    let picture = decode(&mut libpng, &file)?;
    println!("decoded {} by {} pixels from {} bytes", picture.width, picture.height, file.len());

    let mut corrupt = file.clone();
    corrupt[file.len() / 2..].fill(0xff);
    println!("a corrupt file: {}", decode(&mut libpng, &corrupt).err().ok_or("it should not decode")?);

    // What a memory-safety bug in the decoder comes to.
    let image = libpng.alloc_value(PngImage { version: 1, ..PngImage::new_zeroed() })?;
    let crash = libpng.call::<_, i32>("png_image_begin_read_from_memory", (image.ptr(), Ptr::<u8>::new(8), 100));
    println!("a wild pointer: {:#}", crash.unwrap_err().trap().ok_or("it should trap")?);

    libpng.reset()?;
    assert_eq!(decode(&mut libpng, &file)?, picture);
    println!("after a reset, it decodes again");
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    demonstrate(std::env::args_os().nth(1).map(std::fs::read).transpose()?)
}

#[test]
fn runs() {
    demonstrate(None).unwrap();
}
