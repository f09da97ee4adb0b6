//! Calls in both directions: an import, a closure as a C function pointer, a nested call, a handle.

use halite_runtime::{Config, Error, Func, Handle, Instance, Module, Ptr};
use std::sync::Mutex;

type Sink = Mutex<Vec<String>>;
type Compare = Func<(Ptr<i32>, Ptr<i32>), i32>;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // A real project does this in its build script.
    let source = tempfile::NamedTempFile::with_suffix(".c")?;
    std::fs::write(&source, include_str!("guest.c"))?;
    let module = Module::new(halite_build::Build::new().file(&source).library(true).import("emit").link()?)?;

    let config = Config::new().import("emit", |guest, (sink, word): (Handle<Sink>, Ptr<u8>)| {
        let word = guest.read_c_string(word, 100)?.into_string().map_err(Error::host)?;
        guest.handles().get(sink)?.lock().unwrap().push(word);
        Ok(())
    });
    let mut instance = Instance::new(&module, &config)?;

    // The guest holds a number; the vector stays outside the cage.
    let sink = instance.handles().insert(Sink::default())?;
    let text = instance.alloc_c_string("sodium chloride")?;
    instance.call::<_, ()>("split", (sink, text.ptr()))?;
    let words = instance.handles().remove(sink)?;
    println!("words: {:?}", words.lock().unwrap());
    assert_eq!(*words.lock().unwrap(), ["sodium", "chloride"]);

    // The guest's `qsort` calls a closure, which calls the guest again.
    let sort = instance.func::<(Ptr<i32>, usize, Compare), ()>("sort")?;
    let digit_sum = instance.func::<i32, i32>("digit_sum")?;
    let by_digit_sum = instance.callback(move |guest, (a, b): (Ptr<i32>, Ptr<i32>)| {
        let (a, b) = (guest.read(a)?, guest.read(b)?);
        Ok(digit_sum.call(guest, a)?.cmp(&digit_sum.call(guest, b)?) as i32)
    })?;
    let numbers = instance.alloc_slice(&[99, 1000, 58, 21])?;
    let arguments = (numbers.ptr(), numbers.len(), by_digit_sum.func());
    sort.call(&mut instance, arguments)?;
    println!("by digit sum: {:?}", instance.view(numbers.slice())?);
    assert_eq!(instance.view(numbers.slice())?, [1000, 21, 58, 99]);

    drop(by_digit_sum);
    println!("after revoking the callback: {}", sort.call(&mut instance, arguments).unwrap_err());
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
