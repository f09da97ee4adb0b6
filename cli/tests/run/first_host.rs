use halite_runtime::{Config, Error, Instance, Module, Ptr};
use std::time::Duration;

fn main() -> Result<(), Error> {
    let module = Module::open("zlib.sbx")?;
    let config = Config::new().timeout(Duration::from_secs(10)).max_memory(64 << 20);
    let mut zlib = Instance::new(&module, &config)?;
    let compress = zlib.func::<(Ptr<u8>, Ptr<usize>, Ptr<u8>, usize), i32>("compress")?;

    let input = zlib.alloc_slice(&[b'a'; 1000])?;
    let output = zlib.alloc::<u8>(2000)?;
    let size = zlib.alloc_value(output.len())?;
    if compress.call(&mut zlib, (output.ptr(), size.ptr(), input.ptr(), input.len()))? != 0 {
        return Err(Error::host("zlib failed"));
    }
    let compressed = zlib.read_slice(output.ptr().slice(zlib.read(size.ptr())?))?;
    println!("1000 bytes became {}", compressed.len());
    Ok(())
}
