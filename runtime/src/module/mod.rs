//! A verified module, and the images of its code.
//!
//! The loader works on a private copy of the file. Each image is patched from that, verified and
//! written to a sealed in-memory file, which every instance maps. So the bytes that run are the
//! bytes that were checked.

mod crew;
mod source;
mod text;

pub(crate) use source::Source;
pub(crate) use text::Text;

use crate::crossing::{self, segments};
use crate::explain::Explainer;
use crate::{Config, Error, Func, Params, Result, Results, Target, machine, sys};
use crew::Crew;
use halite_verifier::layout::TEXT_START;
use halite_verifier::{Calls, Mode, Segment, Verified, verify_in_parallel};
use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

/// A program or library that the verifier has accepted. Clones share everything.
#[derive(Clone)]
pub struct Module(pub(crate) Arc<Loaded>);

/// The template of a thread's local storage.
#[derive(Default)]
pub(crate) struct Tls {
    pub bytes: Vec<u8>,
    pub size: u64,
    pub align: u64,
}

/// A text for one thread that traps where the other would use floating-point state.
pub(crate) struct Dormant {
    pub file: File,
    /// The machine state that crossings must still look after.
    pub touches: u8,
}

pub(crate) struct Loaded {
    pub target: Target,
    /// The pages of each segment.
    pub text: Range<u64>,
    pub rodata: Range<u64>,
    pub data: Range<u64>,
    /// The `first_text`, then the first `stored_rodata` bytes of the read-only data.
    pub code: File,
    pub stored_rodata: u64,
    first_text: Text,
    /// The others, by their kind, made on first use.
    later_texts: [OnceLock<File>; Text::COUNT],
    /// The dormant form of each, if it has one that saves work.
    dormant_texts: [OnceLock<Option<Dormant>>; Text::COUNT],
    /// What the data starts with. The rest is zero.
    pub initial_data: Vec<u8>,
    pub tls: Tls,
    pub entry: Option<u32>,
    /// The program headers' address and number.
    pub program_headers: (u32, u16),
    exports: Option<BTreeMap<Box<str>, u32>>,
    pub imports: Vec<Box<str>>,
    verified: Verified,
    pub calls: Calls,
    /// The machine state that crossings must look after.
    pub touches: u8,
    pub source: Arc<Source>,
    /// Where the text is in the source.
    pub text_offset: u64,
    explainer: Explainer,
}

impl Loaded {
    /// Verifies the module in `bytes`, and builds the text that suits `config` in `room`, which is as large.
    fn new(source: &Arc<Source>, bytes: &[u8], room: &mut [u8], config: &Config) -> Result<Self> {
        let module = halite_verifier::Module::parse(bytes)?;
        let target = module.target;
        let code = sys::Unsealed::new(c"halite-code")?;
        let (mut text, crew) = (module.text, Crew::for_text(module.text));
        let image = &mut room[..text.len()];
        let prepare = || {
            image.copy_from_slice(text);
            if crew.has_helpers() {
                code.reserve(text.len() + module.rodata.bytes.len());
            }
        };
        let verified = module.verify(crew.jobs(), |jobs| crew.run(jobs, prepare))?;
        let calls = if target == Target::X86_64 { Calls::find(text, &verified) } else { Calls::default() };
        let first_text = Text::for_one_thread(config, &calls, config.zero_base);
        if target == Target::X86_64 {
            first_text.patch(image, &verified, &calls);
            verified.verify_patched(text, image, first_text.mode())?;
            text = image;
        }
        let code = code.seal(&[text, module.rodata.bytes])?;
        if target == Target::Nacl32 {
            segments::install()?;
        }

        let pages = |segment: Segment| segment.address.into()..segment.end().into();
        let data = module.data.unwrap_or(Segment { address: module.end(), size: 0, bytes: &[] });
        let tls = module.tls.map(|tls| Tls { bytes: tls.bytes.into(), size: tls.size.into(), align: tls.align.into() });
        Ok(Self {
            target,
            text: TEXT_START.into()..u64::from(TEXT_START) + module.text.len() as u64,
            rodata: pages(module.rodata),
            data: pages(data),
            code,
            stored_rodata: module.rodata.bytes.len() as u64,
            first_text,
            later_texts: Default::default(),
            dormant_texts: Default::default(),
            initial_data: data.bytes.into(),
            tls: tls.unwrap_or(Tls { align: 1, ..Tls::default() }),
            entry: module.entry,
            program_headers: (module.program_headers, module.program_header_count),
            exports: module.exports.map(|all| all.iter().map(|each| (each.name.into(), each.address)).collect()),
            imports: module.imports.iter().map(|&name| name.into()).collect(),
            touches: crossing::touches(verified.state(), target),
            verified,
            calls,
            source: source.clone(),
            text_offset: module.text.first().and_then(|first| bytes.element_offset(first)).unwrap_or(0) as u64,
            explainer: Explainer::new(source.clone()),
        })
    }

    /// Whether `address` is the start of an instruction of the text, outside any guard sequence.
    pub fn is_instruction(&self, address: u32) -> bool {
        self.text.contains(&address.into()) && self.verified.may_land(address)
    }

    /// A copy of the text, patched to be of this `kind`. It is yet to be verified.
    fn patched(&self, kind: Text) -> Result<Vec<u8>> {
        let mut text = vec![0; self.text_size() as usize];
        self.code.read_exact_at(&mut text, 0).map_err(Error::system("read the module's code"))?;
        self.calls.restore(&mut text);
        kind.patch(&mut text, &self.verified, &self.calls);
        Ok(text)
    }

    /// The size of the text in bytes.
    pub fn text_size(&self) -> u64 {
        self.text.end - self.text.start
    }
}

impl Module {
    /// Verifies the module in `bytes`.
    pub fn new(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::load(Source::Memory(bytes.into()), &Config::new())
    }

    /// Reads and verifies a module file. A later change to the file can only spoil backtraces.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::load(Source::open(path.as_ref())?, &Config::new())
    }

    /// Like [`Module::open`], but a first instance with this `config` starts sooner.
    pub fn open_for(path: impl AsRef<Path>, config: &Config) -> Result<Self> {
        Self::load(Source::open(path.as_ref())?, config)
    }

    fn load(source: Source, config: &Config) -> Result<Self> {
        machine::check()?;
        let source = Arc::new(source);
        let loaded = source.with_loadable(|bytes, room| Loaded::new(&source, bytes, room, config))?;
        Ok(Self(Arc::new(loaded)))
    }

    /// The target that it was built for.
    pub fn target(&self) -> Target {
        self.0.target
    }

    /// Whether it is a library. Otherwise it is a program, for [`crate::run`].
    pub fn is_library(&self) -> bool {
        self.0.exports.is_some()
    }

    /// The names of its exports, in sorted order.
    pub fn exports(&self) -> impl Iterator<Item = &str> {
        self.0.exports.iter().flatten().map(|(name, _)| &**name)
    }

    /// The names of the functions that the host must define.
    pub fn imports(&self) -> impl Iterator<Item = &str> {
        self.0.imports.iter().map(|name| &**name)
    }

    /// The export `name`, to call in any instance of this module.
    ///
    /// Modules carry no signatures. A wrong one gives wrong values, but nothing escapes.
    pub fn func<P: Params, R: Results>(&self, name: &str) -> Result<Func<P, R>> {
        self.export(name).map(Func::at)
    }

    /// The offset of the export `name`, for [`crate::Guest::call_raw`].
    pub fn export(&self, name: &str) -> Result<u64> {
        let exports = self.0.exports.as_ref().ok_or(Error::NotALibrary)?;
        let address = exports.get(name).map(|&address| address.into());
        address.ok_or_else(|| Error::MissingExport(name.into()))
    }

    pub(crate) fn explainer(&self) -> &Explainer {
        &self.0.explainer
    }

    /// A file that starts with this `kind` of text. It is made and verified on first use.
    pub(crate) fn text(&self, kind: Text) -> Result<&File> {
        let loaded = &*self.0;
        let later = &loaded.later_texts[kind as usize];
        // Native Client's code is never patched.
        let is_first = kind == loaded.first_text || loaded.target != Target::X86_64;
        if let Some(file) = later.get().or(is_first.then_some(&loaded.code)) {
            return Ok(file);
        }
        let text = loaded.patched(kind)?;
        let is_like_the_first = verify(&text, kind.mode())?.state() == loaded.verified.state();
        assert!(is_like_the_first, "all images touch the same machine state");
        let name = if kind == Text::Threaded { c"halite-code-threaded" } else { c"halite-code" };
        let file = sys::sealed_file(name, &[&text])?;
        Ok(later.get_or_init(|| file))
    }

    /// The dormant form of a `kind` of text for one thread. It is made and verified on first use.
    pub(crate) fn dormant_text(&self, kind: Text) -> Option<&Dormant> {
        let make = || {
            let text = halite_verifier::dormant_image(&self.0.patched(kind).ok()?);
            // This fails if a replaced instruction was the access that a stack step needs.
            let touches = crossing::touches(verify(&text, kind.mode()).ok()?.state(), self.0.target);
            let file = sys::sealed_file(c"halite-code-dormant", &[&text]).ok()?;
            (touches & crossing::TOUCHES_FLOATS == 0).then_some(Dormant { file, touches })
        };
        self.0.dormant_texts[kind as usize].get_or_init(make).as_ref()
    }
}

impl std::fmt::Debug for Module {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Module({} bytes of code)", self.0.text_size())
    }
}

/// Verifies an image of the default target's text.
fn verify(text: &[u8], mode: Mode) -> Result<Verified> {
    let crew = Crew::for_text(text);
    Ok(verify_in_parallel(text, mode, crew.jobs(), |jobs| crew.run(jobs, || {}))?)
}
