//! Packs the objects that a library module carries. [`crate::input::carried`] has the reason and the format.

use crate::options::Options;
use crate::select::chosen::{Chosen, Reason};
use object::elf;
use std::cmp::Reverse;
use std::hash::{DefaultHasher, Hasher};

/// The section's contents. The system's own objects are left out: every link has them.
pub fn pack(objects: &[Chosen], options: &Options) -> Vec<u8> {
    let mut objects: Vec<_> = objects.iter().filter(|object| object.reason != Reason::System).collect();
    objects.sort_by_key(|object| (object.scope.is_some(), Reverse(object.tier)));
    let (mut packed, mut own_records) = (Vec::new(), Vec::new());
    for object in objects {
        packed.push((object.is_stand_in && object.reason == Reason::Needed).into());
        own_records.extend(object.scope.is_none().then_some(packed.len()));
        packed.extend(object.scope.as_ref().map_or(0, |scope| scope.identity).to_le_bytes());
        let name = object.origin.rsplit('/').next().unwrap_or_default();
        for field in [name.as_bytes(), object.bytes] {
            packed.extend((field.len() as u64).to_le_bytes());
            packed.extend(field);
        }
        if object.scope.is_none() && !(object.is_stand_in && object.reason == Reason::Needed) {
            let start = packed.len() - object.bytes.len();
            set_visibility(object, options, &mut packed[start..]);
        }
    }
    let mut identity = DefaultHasher::new();
    identity.write(&packed);
    for at in own_records {
        packed[at..][..8].copy_from_slice(&identity.finish().to_le_bytes());
    }
    packed
}

/// Records in a copy of `object` which definitions the options keep within the library, and which for its own use.
fn set_visibility(object: &Chosen, options: &Options, copy: &mut [u8]) {
    for global in object.globals.iter().filter(|global| global.is_defined && !global.is_hidden) {
        if object.is_excluded || options.version_script.hides(global.name) {
            copy[global.visibility_offset] = elf::STV_HIDDEN;
        } else if !global.is_unique && options.binding.keeps(global.name, global.is_variable) {
            copy[global.visibility_offset] = elf::STV_PROTECTED;
        }
    }
}
