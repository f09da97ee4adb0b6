//! A virtual machine's heap in a cage: a bug that corrupts the heap cannot reach the rest of the process.

use halite_runtime::zerocopy::{FromBytes, Immutable, IntoBytes};
use halite_runtime::{Cage, CodePtr, Error, Handle, Ptr, Raw, Result};

/// An object of the machine. It holds no host address: only offsets and table indices.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Node {
    next: Raw<Ptr<Node>>,
    value: i64,
    name: Handle<String>,
    method: CodePtr<i64, i64>,
}

fn describe(cage: &Cage, list: Ptr<Node>) -> Result<Vec<String>> {
    let (mut lines, mut next) = (Vec::new(), list);
    while !next.is_null() {
        let node = cage.read(next)?;
        let (name, result) = (cage.handles().get(node.name)?, cage.functions().call(node.method, node.value)?);
        lines.push(format!("{name}: {result}"));
        next = node.next.get(cage);
    }
    Ok(lines)
}

fn main() -> Result<()> {
    let cage = match Cage::new(Cage::MAX_SIZE) {
        Err(Error::AddressSpace(_)) => Cage::new(1 << 32)?,
        cage => cage?,
    };
    let method = cage.functions().insert(|value: i64| value.wrapping_mul(value))?;
    let mut list = Ptr::NULL;
    for (value, name) in [(3, "three"), (2, "two")] {
        let name = cage.handles().insert(name.to_owned())?;
        list = cage.alloc_value(Node { next: Raw::new(list, &cage)?, value, name, method })?.leak().ptr();
    }
    println!("{cage:?}: {:?}, {:?}", describe(&cage, list)?, cage.usage());
    assert_eq!(describe(&cage, list)?, ["two: 4", "three: 9"]);

    // Overwrite each reference in turn with a host address, as an exploit would.
    let host_address = (&raw const cage).addr() as u64;
    let words = list.cast::<u64>();
    for word in [words.at(0), words.at(2)] {
        let original = cage.read(word)?;
        cage.write(word, host_address)?;
        println!("after corruption: {}", describe(&cage, list).unwrap_err());
        cage.write(word, original)?;
    }
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
