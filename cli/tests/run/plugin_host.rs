use halite_runtime::{Config, Error, Instance, Module, Ptr};

fn main() -> Result<(), Error> {
    let config = Config::new().import("say", |guest, text: Ptr<u8>| {
        println!("{:?}", guest.read_c_string(text, 1000)?);
        Ok(())
    });
    let mut plugin = Instance::new(&Module::open("plugin.sbx")?, &config)?;
    let square = plugin.callback(|_, x: f64| Ok(x * x))?;
    let area: f64 = plugin.call("integrate", (square.func(), 0.0, 3.0))?;
    assert_eq!(area, 9.0);
    Ok(())
}
