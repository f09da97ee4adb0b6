use halite_runtime::{Budget, Config, Error, Module, Ptr, Template};
use std::time::Duration;

fn gunzip(template: &Template, upload: &[u8]) -> Result<Vec<u8>, Error> {
    let mut zlib = template.instantiate()?;
    zlib.set_budget(Budget::new().wall(Duration::from_secs(10)))?;
    zlib.put_file("/upload.gz", upload)?;
    let (path, mode, output) = (zlib.alloc_c_string("/upload.gz")?, zlib.alloc_c_string("r")?, zlib.alloc(1 << 16)?);
    let file: Ptr<u8> = zlib.call("gzopen", (path.ptr(), mode.ptr()))?;
    let size: i32 = zlib.call("gzread", (file, output.ptr(), output.len()))?;
    zlib.read_slice(output.slice().range(0..size as usize).ok_or(Error::host("the upload is corrupt"))?)
}

fn main() -> Result<(), Error> {
    let template = Template::new(&Module::open("gzip.sbx")?, &Config::new().max_memory(64 << 20))?;
    let good = b"\x1f\x8b\x08\0\0\0\0\0\x02\x03\x4b\x4c\x4a\x06\0\xc2\x41\x24\x35\x03\0\0\0";
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(gunzip(&template, good).unwrap(), b"abc"));
        scope.spawn(|| assert!(gunzip(&template, b"\x1f\x8bcorrupt").is_err()));
    });
    Ok(())
}
