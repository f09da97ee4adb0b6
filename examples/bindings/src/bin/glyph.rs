//! Draws the letter H from the font on standard input, with FreeType.

halite_bindings::include!(freetype);
use freetype::*;
use halite_bindings::{Config, Error, Result};

fn check(status: FT_Error) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(Error::host(format!("FreeType's error {status}"))) }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut lib = freetype::instantiate(&Config::new())?;
    // The face goes on reading the font, so its buffer must last as long.
    let font = lib.alloc_slice(&std::fs::read("/dev/stdin")?)?;
    let (library, face) = (lib.alloc::<FT_Library>(1)?, lib.alloc::<FT_Face>(1)?);
    check(lib.FT_Init_FreeType(&library)?)?;
    let library = lib.read(library.ptr())?;
    check(lib.FT_New_Memory_Face(library, &font, font.len() as i64, 0, &face)?)?;
    let face = lib.read(face.ptr())?;
    check(lib.FT_Set_Pixel_Sizes(face, 0, 12)?)?;
    check(lib.FT_Load_Char(face, 'H'.into(), FT_LOAD_RENDER as i32)?)?;

    let FT_Bitmap { rows, width, pitch, buffer, .. } = lib.read(lib.read(face.glyph())?.bitmap())?;
    for row in 0..rows as usize {
        let pixels = lib.read_slice(buffer.at(row.saturating_mul(pitch as usize)).slice(width as usize))?;
        println!("{}", String::from_iter(pixels.iter().map(|&ink| if ink > 100 { '#' } else { '.' })));
    }
    Ok(check(lib.FT_Done_FreeType(library)?)?)
}
