#[derive(clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("this command is not built yet")
    }
}

pub type CxxArgs = Args;

pub fn command_line() -> impl Iterator<Item = std::ffi::OsString> {
    std::env::args_os()
}
