//! A service that answers a PNG file with its average colour. `docs/tutorial.md` explains it step by step.

halite_bindings::include!(png);

use halite_bindings::{ArrayPointer, Budget, Config, Error, Instance, NULL, Ptr, Result, Template};
use png::*;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

/// Loads and verifies libpng, and runs its constructors.
pub fn start() -> Result<Template> {
    Template::new(&png::module()?, &Config::new().max_memory(64 << 20))
}

/// Decodes a PNG file in a sandbox of its own, to three bytes for each pixel.
pub fn decode(template: &Template, upload: &[u8]) -> Result<Vec<u8>> {
    let mut lib = template.instantiate()?;
    lib.set_budget(Budget::new().wall(Duration::from_secs(10)))?;

    let (image, file) = (lib.alloc::<png_image>(1)?, lib.alloc_slice(upload)?);
    lib.write(image.version(), PNG_IMAGE_VERSION as u32)?;
    if lib.png_image_begin_read_from_memory(&image, &file, file.len())? == 0 {
        return complain(&lib, image.ptr());
    }

    let (width, height) = (lib.read(image.width())? as usize, lib.read(image.height())? as usize);
    let pixels = lib.alloc::<u8>(width.saturating_mul(height).saturating_mul(3))?;
    lib.write(image.format(), PNG_FORMAT_RGB)?;
    if lib.png_image_finish_read(&image, NULL, &pixels, 0, NULL)? == 0 {
        return complain(&lib, image.ptr());
    }
    lib.read_slice(pixels.slice())
}

/// Turns libpng's message into an error.
fn complain<T>(lib: &Instance, image: Ptr<png_image>) -> Result<T> {
    let message = image.message().elements();
    Err(Error::host(lib.read_c_string(message.ptr(), message.len())?.to_string_lossy()))
}

/// The average of the pixels, as CSS writes a colour.
fn average(pixels: &[u8]) -> String {
    let count = (pixels.len() / 3).max(1);
    let channel = |first| pixels.iter().skip(first).step_by(3).map(|&value| value as usize).sum::<usize>() / count;
    format!("#{:02x}{:02x}{:02x}", channel(0), channel(1), channel(2))
}

/// Reads one upload of up to 16 MiB, and answers with one line.
pub fn answer(template: &Template, mut client: TcpStream) -> io::Result<()> {
    let mut upload = Vec::new();
    client.set_read_timeout(Some(Duration::from_secs(10)))?;
    (&client).take(16 << 20).read_to_end(&mut upload)?;
    match decode(template, &upload) {
        Ok(pixels) => writeln!(client, "{}", average(&pixels)),
        Err(error) => writeln!(client, "error: {}", error.to_string().escape_debug()),
    }
}
