//! Tells the optimiser what to do, and reads its profiles.

use crate::error::{Error, Result, printable};
use crate::input::disk::Disk;
use crate::options::Options;
use halite_assembler::Target;
use halite_rewriter::{Profile, Tuning};
use std::os::unix::ffi::OsStrExt;

pub fn tuning(disk: &Disk, options: &Options) -> Result<Tuning> {
    let refuse = |problem: &str| Err(Error::Usage(problem.to_owned()));
    match (options.instrument, &options.profiles[..]) {
        (false, []) => Ok(Tuning::None),
        _ if options.target != Target::X86_64 => refuse("--instrument and --profile are for the default target only"),
        (true, []) => Ok(Tuning::Instrument),
        (true, _) => refuse("--instrument makes a profile and --profile uses one; give each to a link of its own"),
        (false, paths) => {
            let mut profile = Profile::default();
            for path in paths {
                let name = printable(path.as_os_str().as_bytes());
                profile.add(&disk.read(path)?).map_err(|error| Error::input(&name, error))?;
            }
            Ok(Tuning::Profile(profile))
        }
    }
}

/// Says so if profiles were given and there is no optimised code.
pub fn warning(options: &Options, has_routines: bool) -> Option<String> {
    let name = printable(options.profiles.first().filter(|_| !has_routines)?.as_os_str().as_bytes());
    Some(format!("{name}: none of this program's functions ran in the profile, so nothing is optimised; make it again"))
}
