//! Starts the service, and sends it good files and bad ones.

use std::io::{BufRead, BufReader, Write, read_to_string};
use std::net::{Shutdown, TcpStream};
use std::process::{Child, Command, Stdio};

const RED_AND_BLUE: &[u8] = include_bytes!("../data/red-and-blue.png");
/// A few bytes that claim to hold 30,000 by 30,000 pixels.
const HUGE: &[u8] = include_bytes!("../data/huge.png");

#[test]
fn a_bad_file_fails_alone() -> halite_bindings::Result<()> {
    let template = tutorial::start()?;
    let error = |file| tutorial::decode(&template, file).unwrap_err().to_string();
    assert!(error(b"GIF89a, and so on").contains("Not a PNG file"));
    assert!(error(&RED_AND_BLUE[..50]).contains("read beyond end of data"));
    assert!(error(HUGE).contains("memory"));
    assert_eq!(tutorial::decode(&template, RED_AND_BLUE)?, [255, 0, 0, 0, 0, 255]);
    Ok(())
}

struct Service(Child);

impl Drop for Service {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn the_service_answers_each_client() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tutorial"));
    let mut service = Service(command.arg("0").stdout(Stdio::piped()).spawn().unwrap());
    let address = BufReader::new(service.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let ask = |upload| {
        let mut client = TcpStream::connect(&address).unwrap();
        client.write_all(upload).and_then(|()| client.shutdown(Shutdown::Write)).unwrap();
        read_to_string(client).unwrap()
    };
    assert!(ask(HUGE).starts_with("error: "));
    assert_eq!(ask(RED_AND_BLUE), "#7f007f\n");
}
