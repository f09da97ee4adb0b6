//! Which targets Halite serves, and the settings that a sandbox fixes.

use crate::{Error, Result};
use cranelift_codegen::isa::{self, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable, Flags, ProbestackStrategy, TlsModel};
use cranelift_module::ModuleError;
use halite_assembler::Target;
use target_lexicon::{Architecture, BinaryFormat, Environment, OperatingSystem, Triple, triple};

/// A module is static and smaller than 2 GiB, has ELF's thread-local storage, and holds no `__cranelift_probestack`.
/// Cranelift keeps frame pointers on x86-64 in any case, but wants the setting for tail calls. Padding between blocks
/// would be data among the code.
const FIXED_SETTINGS: [(&str, &str); 6] = [
    ("is_pic", "false"),
    ("use_colocated_libcalls", "true"),
    ("tls_model", "elf_gd"),
    ("probestack_strategy", "inline"),
    ("preserve_frame_pointers", "true"),
    ("bb_padding_log2_minus_one", "0"),
];

fn has_fixed_settings(flags: &Flags) -> bool {
    !flags.is_pic()
        && flags.use_colocated_libcalls()
        && flags.tls_model() == TlsModel::ElfGd
        && flags.probestack_strategy() == ProbestackStrategy::Inline
        && flags.preserve_frame_pointers()
        && flags.bb_padding_log2_minus_one() == 0
}

/// Whether a feature is outside Native Client's allow-list, which has only part of AVX.
fn is_beyond_nacl(feature: &str) -> bool {
    ["has_avx", "has_fma", "has_bmi"].iter().any(|prefix| feature.starts_with(prefix))
}

pub fn check(triple: &Triple) -> Result<()> {
    let is_served = triple.architecture == Architecture::X86_64
        && matches!(
            triple.operating_system,
            OperatingSystem::Linux | OperatingSystem::Unknown | OperatingSystem::None_
        )
        && matches!(triple.binary_format, BinaryFormat::Elf | BinaryFormat::Unknown)
        && triple.environment != Environment::Gnux32;
    if is_served { Ok(()) } else { Err(Error::Triple(Box::new(triple.clone()))) }
}

/// `isa` with the settings that a sandbox fixes, and without the features that it refuses.
pub fn confine(isa: OwnedTargetIsa, target: Target) -> Result<OwnedTargetIsa> {
    check(isa.triple())?;
    if target == Target::Nacl32 {
        return Err(Error::Text("Cranelift makes no 32-bit x86 code; choose nacl64 instead of nacl32".to_owned()));
    }
    // The pinned register is %r15.
    let must_pin = target == Target::Nacl64 && !isa.flags().enable_pinned_reg();
    let refused = match target {
        Target::X86_64 => Vec::new(),
        _ => enabled_features(&*isa).filter(|feature| is_beyond_nacl(feature)).collect(),
    };
    if refused.is_empty() && !must_pin && has_fixed_settings(isa.flags()) {
        return Ok(isa);
    }
    let mut features = isa::Builder::from_target_isa(&*isa);
    for feature in refused {
        features.set(feature, "false").map_err(ModuleError::from)?;
    }
    let mut settings = settings_of(isa.flags());
    for (name, value) in FIXED_SETTINGS.into_iter().chain(must_pin.then_some(("enable_pinned_reg", "true"))) {
        settings.set(name, value).map_err(ModuleError::from)?;
    }
    finish(&features, settings)
}

/// The features of x86-64-v2, which every processor that can hold a sandbox has.
pub fn baseline(triple: Triple) -> Result<isa::Builder> {
    check(&triple)?;
    let mut features = isa::lookup(triple).expect("Cranelift is built with its x86-64 backend");
    features.enable("x86-64-v2").map_err(ModuleError::from)?;
    Ok(features)
}

pub fn default_triple() -> Triple {
    triple!("x86_64-unknown-linux-gnu")
}

/// The features of this processor.
pub fn host() -> isa::Builder {
    cranelift_native::builder().expect("Cranelift is built with its x86-64 backend")
}

/// Cranelift's defaults, but optimising for speed.
pub fn default_settings() -> settings::Builder {
    let mut settings = settings::builder();
    settings.set("opt_level", "speed").expect("Cranelift has this setting");
    settings
}

pub fn settings_of(flags: &Flags) -> settings::Builder {
    let mut settings = settings::builder();
    for value in flags.iter() {
        settings.set(value.name, &value.value_string()).expect("the setting came from Cranelift");
    }
    settings
}

pub fn finish(features: &isa::Builder, settings: settings::Builder) -> Result<OwnedTargetIsa> {
    Ok(features.finish(Flags::new(settings)).map_err(ModuleError::from)?)
}

pub fn enabled_features(isa: &dyn TargetIsa) -> impl Iterator<Item = &'static str> + use<> {
    isa.isa_flags().into_iter().filter(|value| value.as_bool() == Some(true)).map(|value| value.name)
}
