//! Decodes the JPEG file on standard input to raw pixels, through libjpeg's full API.
halite_bindings::include!(jpeg);
use halite_bindings::{Config, Error, Result};
use jpeg::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut lib = jpeg::instantiate(&Config::new())?;
    let (info, errors) = (lib.alloc::<jpeg_decompress_struct>(1)?, lib.alloc(1)?);
    let (text, file) = (lib.alloc(JMSG_LENGTH_MAX as usize)?, lib.alloc_slice(&std::fs::read("/dev/stdin")?)?);
    let err = lib.jpeg_std_error(&errors)?;
    let fail = lib.callback(move |lib, info: j_common_ptr| {
        lib.read(err.format_message())?.call(lib, (info, text.ptr()))?;
        Err(lib.throw(Error::host(lib.read_c_string(text.ptr(), text.len())?.to_string_lossy())))
    })?;
    lib.write(err.error_exit(), fail.func())?;
    lib.write(info.err(), err)?;
    lib.jpeg_CreateDecompress(&info, JPEG_LIB_VERSION, jpeg_decompress_struct::SIZE)?;
    lib.jpeg_mem_src(&info, &file, file.len() as u64)?;
    let refill = lib.callback(|lib, _| Err(lib.throw(Error::host("the file ends early"))))?;
    lib.write(lib.read(info.src())?.fill_input_buffer(), refill.func())?;

    lib.jpeg_read_header(&info, TRUE)?;
    lib.jpeg_start_decompress(&info)?;
    let row = lib.alloc(lib.read(info.output_width())? as usize * lib.read(info.output_components())? as usize)?;
    let rows = lib.alloc_value(row.ptr())?;
    for _ in 0..lib.read(info.output_height())? {
        lib.jpeg_read_scanlines(&info, &rows, 1)?;
        std::io::Write::write_all(&mut std::io::stdout(), lib.view(row.slice())?)?;
    }
    lib.jpeg_finish_decompress(&info)?;
    Ok(lib.jpeg_destroy_decompress(&info)?)
}
