use halite_runtime::{Config, Error, Module, Template};
use std::time::Duration;

fn inflate(template: &Template, request: &[u8]) -> Result<Vec<u8>, Error> {
    let mut zlib = template.instantiate()?;
    let (input, output) = (zlib.alloc_slice(request)?, zlib.alloc::<u8>(1 << 16)?);
    let size = zlib.alloc_value(output.len())?;
    match zlib.call("uncompress", (output.ptr(), size.ptr(), input.ptr(), input.len()))? {
        0 => zlib.read_slice(output.slice().range(0..zlib.read(size.ptr())?).ok_or(Error::host("bad size"))?),
        status => Err(Error::host(format!("zlib status {status}"))),
    }
}

fn main() -> Result<(), Error> {
    let config = Config::new().timeout(Duration::from_secs(1)).max_memory(64 << 20);
    let template = Template::new(&Module::open("zlib.sbx")?, &config)?;
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(inflate(&template, b"x\x9cKLJ\x06\0\x02M\x01'").unwrap(), b"abc"));
        scope.spawn(|| assert!(inflate(&template, b"corrupt").is_err()));
    });
    Ok(())
}
