//! Packs the objects that a library module carries. [`crate::input::carried`] has the reason and the format.

use crate::error::Result;
use crate::input::elf::each_global;
use crate::options::VersionScript;
use crate::select::{Chosen, Reason};
use object::elf;
use std::hash::{DefaultHasher, Hash, Hasher};

/// The section's contents. The system's own objects are left out: every link has them.
pub fn pack(objects: &[Chosen], script: &VersionScript) -> Result<Vec<u8>> {
    let objects = objects.iter().filter(|object| object.reason != Reason::System);
    let mut own_identity = DefaultHasher::new();
    objects.clone().for_each(|object| object.bytes.hash(&mut own_identity));
    let mut packed = Vec::new();
    for object in objects {
        packed.push((object.reason == Reason::Needed).into());
        packed.extend(object.scope.as_ref().map_or(own_identity.finish(), |scope| scope.identity).to_le_bytes());
        let name = object.origin.rsplit('/').next().unwrap_or_default();
        for field in [name.as_bytes(), object.bytes] {
            packed.extend((field.len() as u64).to_le_bytes());
            packed.extend(field);
        }
        if object.reason == Reason::Named {
            let start = packed.len() - object.bytes.len();
            hide(object, script, &mut packed[start..])?;
        }
    }
    Ok(packed)
}

/// Gives hidden visibility, in a copy of `object`, to the definitions that the script makes local.
fn hide(object: &Chosen, script: &VersionScript, copy: &mut [u8]) -> Result<()> {
    each_global(&object.origin, object.bytes, |global| {
        if global.is_defined && script.hides(global.name) {
            copy[global.visibility_offset] = elf::STV_HIDDEN;
        }
    })
}
