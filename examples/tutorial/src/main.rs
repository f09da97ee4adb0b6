//! Serves on the port that is its argument, on this machine only.

use std::net::{Ipv4Addr, TcpListener};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let port: u16 = std::env::args().nth(1).ok_or("name a port, or 0 for any")?.parse()?;
    let (template, listener) = (tutorial::start()?, TcpListener::bind((Ipv4Addr::LOCALHOST, port))?);
    println!("{}", listener.local_addr()?);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for client in listener.incoming() {
                    if let Err(error) = client.and_then(|client| tutorial::answer(&template, client)) {
                        eprintln!("{error}");
                    }
                }
            });
        }
    });
    Ok(())
}
