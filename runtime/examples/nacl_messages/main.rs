//! On both Native Client targets: the host posts a message and the module replies. The next message
//! makes the module overflow a buffer, and it dies alone.

use halite_build::{Build, Target};
use halite_runtime::{Config, Error, Instance, Module, Ptr};
use std::sync::Mutex;

type Inbox = Mutex<Vec<String>>;

/// Posts a message, and returns the replies.
fn post(module: &mut Instance, message: &str) -> Result<Vec<String>, Error> {
    module.set_data(Inbox::default());
    let text = module.alloc_c_string(message)?;
    module.call::<_, ()>("handle_message", text.ptr())?;
    Ok(std::mem::take(&mut module.data::<Inbox>()?.lock().unwrap()))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let config = Config::new().import("post_message", |guest, text: Ptr<u8>| {
        let reply = guest.read_c_string(text, 1000)?.into_string().map_err(Error::host)?;
        guest.data::<Inbox>()?.lock().unwrap().push(reply);
        Ok(())
    });
    // A real project builds the module in its build script.
    let source = tempfile::NamedTempFile::with_suffix(".c")?;
    std::fs::write(&source, include_str!("guest.c"))?;

    for target in [Target::Nacl64, Target::Nacl32] {
        let nexe = Build::new().target(target).file(&source).library(true).import("post_message").link()?;
        let mut victim = Instance::new(&Module::new(nexe)?, &config)?;
        let mut neighbour = victim.template().instantiate()?;

        let replies = post(&mut victim, "5 world")?;
        println!("{target:?} replies: {replies:?}");
        assert_eq!(replies, ["hello, world"]);

        let failure = post(&mut victim, &format!("300 {}", "A".repeat(300))).unwrap_err();
        println!("{target:?} overflows its buffer: {failure}");
        assert!(failure.trap().is_some() && victim.is_poisoned());

        assert_eq!(post(&mut neighbour, "5 again")?, ["hello, again"]);
    }
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
