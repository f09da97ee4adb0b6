//! A service on tokio that converts uploads with libpng, which wants paths. Nothing touches the disk.
//!
//! A thousand requests are in flight at once, on two threads. Some spin and some crash. It needs Debian's `libpng-dev`.

use halite_runtime::{Budget, Config, Error, Module, Result, Template, TrapKind};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Barrier;

const REQUESTS: u32 = 1000;

/// Serves one request, in an instance of its own.
async fn convert(template: Template, upload: Vec<u8>, allowance: Duration) -> Result<Vec<u8>> {
    let mut libpng = template.instantiate()?;
    libpng.set_budget(Budget::new().processor(allowance))?;
    libpng.put_file("/upload/picture.png", upload)?;
    match libpng.call_async("convert", ()).await? {
        0 => Err(Error::host("libpng refused the picture")),
        _ => libpng.take_file("/tmp/grey.png"),
    }
}

/// What the request with this `number` uploads. Each good picture is different, and is grey already.
fn upload(template: &Template, number: u32) -> Result<Vec<u8>> {
    match number {
        _ if number % 250 == 1 => Ok(b"Spin".into()),
        _ if number % 50 == 2 => Ok(b"Crash".into()),
        _ => {
            let mut painter = template.instantiate()?;
            painter.call::<_, i32>("draw", (1 + number / 256, number as u8))?;
            painter.take_file("/tmp/drawn.png")
        }
    }
}

fn main() -> Result<()> {
    let mut build = halite_build::Build::new();
    build
        .file(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/upload_service/guest.c"))
        .library(true)
        .import("may_convert");
    let module = Module::new(build.archive("png").archive("z").archive("m").link().map_err(Error::host)?)?;

    // No good request goes on until all of them are waiting here.
    let all_waiting = Arc::new(Barrier::new((REQUESTS - REQUESTS / 250 - REQUESTS / 50) as usize));
    let config =
        Config::new().max_memory(16 << 20).import_async("may_convert", move |_, (width, height): (u32, u32)| {
            let all_waiting = all_waiting.clone();
            Box::pin(async move {
                all_waiting.wait().await;
                Ok(i32::from(u64::from(width) * u64::from(height) < 1 << 20))
            })
        });
    let template = Template::new(&module, &config)?;

    let executor = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().map_err(Error::host)?;
    let uploads = (0..REQUESTS).map(|number| upload(&template, number)).collect::<Result<Vec<_>>>()?;
    // Those that spin get little time, so that the example ends soon. The others must succeed on a slow machine too.
    let allowance = |upload: &[u8]| Duration::from_millis(if upload == b"Spin" { 200 } else { 60_000 });
    let serve = |upload: &Vec<u8>| executor.spawn(convert(template.clone(), upload.clone(), allowance(upload)));
    let requests = Vec::from_iter(uploads.iter().map(serve));
    let [mut converted, mut stopped, mut crashed] = [0; 3];
    for (request, upload) in requests.into_iter().zip(uploads) {
        match executor.block_on(request).map_err(Error::host)? {
            Ok(picture) if picture == upload => converted += 1,
            Err(Error::Trap(trap)) if trap.kind() == TrapKind::Timeout && upload == b"Spin" => stopped += 1,
            Err(Error::Trap(trap)) if trap.to_string().contains("Assertion `first != 'C'' failed") => crashed += 1,
            other => panic!("a request had the wrong result: {other:?}"),
        }
    }
    println!("{converted} converted, {stopped} stopped for their budget, {crashed} crashed");
    assert_eq!([converted, stopped, crashed], [976, 4, 20]);
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
