//! What Cranelift records about a function's code, carried over to the sandboxed code.

use cranelift_codegen::ir::{SourceLoc, TrapCode, UserStackMap};
use cranelift_codegen::{Final, FinalizedMachExceptionHandler as Handler, MachBufferFinalized};
use cranelift_module::FuncId;
use std::ops::Range;

/// Cranelift's metadata for one function. Offsets count from the start of the sandboxed function.
///
/// The offsets in Cranelift's own `CompiledCode` describe the code before it was sandboxed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FunctionInfo {
    /// The size of the code in bytes.
    pub size: u32,
    /// The instructions that may trap, in order.
    pub traps: Vec<TrapSite>,
    /// The code that has a source location, in order.
    pub source_ranges: Vec<SourceRange>,
    /// The calls that have stack maps, in order.
    pub stack_maps: Vec<StackMap>,
    /// The calls that have exception handlers, in order.
    pub call_sites: Vec<CallSite>,
}

/// An instruction that may trap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TrapSite {
    /// Where it starts.
    pub offset: u32,
    /// What a trap there means.
    pub code: TrapCode,
    /// Its source location, which may be the default.
    pub location: SourceLoc,
}

/// The code made for one source location.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceRange {
    /// Its offsets.
    pub code: Range<u32>,
    /// The location.
    pub location: SourceLoc,
}

/// Where the garbage-collected references are during a call.
#[derive(Clone, Debug, PartialEq)]
pub struct StackMap {
    /// The offset that the call returns to.
    pub return_address: u32,
    /// The bytes of stack that the map covers.
    pub span: u32,
    /// The references, by their offsets from the stack pointer.
    pub map: UserStackMap,
}

/// A `try_call`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallSite {
    /// The offset that the call returns to.
    pub return_address: u32,
    /// How far the stack pointer is below the frame pointer.
    pub frame_offset: u32,
    /// The handlers; the first match wins. Each starts a bundle, so that an indirect jump can reach it.
    pub handlers: Vec<Handler>,
}

impl FunctionInfo {
    /// The metadata of `size` bytes of code as Cranelift compiled them.
    pub(crate) fn of(buffer: &MachBufferFinalized<Final>, size: u32) -> Self {
        let ranges = buffer.get_srclocs_sorted();
        let location_of = |offset| {
            let range = ranges.get(ranges.partition_point(|range| range.end <= offset));
            range.filter(|range| range.start <= offset).map_or_else(SourceLoc::default, |range| range.loc)
        };
        let traps = (buffer.traps().iter()).map(|trap| TrapSite {
            offset: trap.offset,
            code: trap.code,
            location: location_of(trap.offset),
        });
        let source_ranges = (ranges.iter().filter(|range| !range.loc.is_default()))
            .map(|range| SourceRange { code: range.start..range.end, location: range.loc });
        let stack_maps = (buffer.user_stack_maps().iter().cloned()).map(|(return_address, span, map)| StackMap {
            return_address,
            span,
            map,
        });
        let call_sites = buffer.call_sites().filter(|site| !site.exception_handlers.is_empty()).map(|site| CallSite {
            return_address: site.ret_addr,
            frame_offset: site.frame_offset.unwrap_or(0),
            handlers: site.exception_handlers.to_vec(),
        });
        Self {
            size,
            traps: traps.collect(),
            source_ranges: source_ranges.collect(),
            stack_maps: stack_maps.collect(),
            call_sites: call_sites.collect(),
        }
    }

    /// Moves every offset. `start` maps the start of an instruction, and `end` the end of one.
    pub(crate) fn translate(&mut self, start: impl Fn(u32) -> u32, end: impl Fn(u32) -> u32) {
        self.size = end(self.size);
        for trap in &mut self.traps {
            trap.offset = start(trap.offset);
        }
        self.source_ranges.retain_mut(|range| {
            range.code = start(range.code.start)..end(range.code.end);
            !range.code.is_empty()
        });
        for map in &mut self.stack_maps {
            map.return_address = end(map.return_address);
        }
        for site in &mut self.call_sites {
            site.return_address = end(site.return_address);
            for handler in &mut site.handlers {
                if let Handler::Tag(_, offset) | Handler::Default(offset) = handler {
                    *offset = start(*offset);
                }
            }
        }
    }
}

/// The metadata of a module's functions, in order of their ids.
pub(crate) struct Infos(Vec<(FuncId, FunctionInfo)>);

impl Infos {
    pub fn new(mut infos: Vec<(FuncId, FunctionInfo)>) -> Self {
        infos.sort_unstable_by_key(|&(id, _)| id);
        Self(infos)
    }

    pub fn get(&self, id: FuncId) -> Option<&FunctionInfo> {
        Some(&self.0[self.0.binary_search_by_key(&id, |&(id, _)| id).ok()?].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(FuncId, FunctionInfo)> {
        self.0.iter()
    }

    pub fn into_iter(self) -> impl Iterator<Item = (FuncId, FunctionInfo)> {
        self.0.into_iter()
    }
}
