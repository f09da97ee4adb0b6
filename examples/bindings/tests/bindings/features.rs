//! Each kind of declaration in `bind/tests/data/features.h`, from Rust.

halite_bindings::include!(features);
halite_bindings::include!(jpeg);

use features::*;
use halite_bindings::{ArrayPointer, Config, Error, Guest, Instance, Module, NULL, Ptr, Rest, Result, call, scope};
use std::sync::LazyLock;

fn library() -> Result<Instance> {
    static MODULE: LazyLock<Module> = LazyLock::new(|| features::module().unwrap());
    Instance::new(&MODULE, &Config::new())
}

#[test]
fn constants_keep_their_types() {
    assert_eq!((ANSWER, HALF, GREETING, LARGEST), (42_i32, 0.5_f32, c"hello, \"you\"\n", u64::MAX));
    assert_eq!((BLUE, NEGATIVE), (6 as colour, -1 as sign));
}

#[test]
fn functions_and_variables() -> Result<()> {
    let mut lib = library()?;
    assert_eq!(
        (lib.add(2, 3)?, lib.twice(4)?, lib.renamed()?, lib.is_negative(-1)?, lib.after(GREEN)?),
        (5, 8, 11, true, BLUE)
    );
    assert_eq!(lib.seventeen(1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2)?, 2016);
    let (counter, own, banner) = (lib.counter()?, lib.own_counter()?, lib.banner()?);
    assert_eq!((lib.read(counter)?, lib.read(own)?), (5, 9));
    assert_eq!(lib.read_c_string(banner.elements().ptr(), 99)?.as_c_str(), c"features");
    assert!(matches!(lib.absent_function(), Err(Error::MissingExport(name)) if name == "absent_function"));
    assert!(matches!(lib.absent_variable(), Err(Error::MissingExport(name)) if name == "absent_variable"));
    assert!(matches!(lib.call::<_, i32>("add", (2, 3.0)), Err(Error::Interface(_))));

    let (text, pattern) = (lib.alloc(99)?, lib.alloc_c_string("%d %.1f %.3s %p")?);
    lib.format(&text, text.len(), &pattern, (-1_i8, 2.5_f32, &pattern, NULL))?;
    assert_eq!(lib.read_c_string(text.ptr(), 99)?.as_c_str(), c"-1 2.5 %d  (nil)");
    Ok(())
}

#[test]
fn structs_by_value() -> Result<()> {
    let mut lib = library()?;
    let (a, b) = (point { x: 1.0, y: 2.0 }, point { x: 3.0, y: 6.0 });
    assert!(matches!(lib.middle(a, b)?, point { x: 2.0, y: 4.0 }));
    assert!(matches!(lib.scale(mixed { weight: 1.5, count: 7 }, 2.0)?, mixed { weight: 3.0, count: 8 }));
    assert_eq!(lib.unpack(packed { first: 1, second: 20 })?, 21);
    assert_eq!(lib.crowd(1, 1, 1, 1, 1, pair { a: 2, b: 3 }, 4)?, 43205);
    let name = lib.alloc_c_string("name")?;
    let given = large { words: [1, 2, 3, 4, 5], name: name.ptr(), corners: [a, b] };
    let got = lib.reverse(6, given, 7)?;
    assert_eq!((got.words, got.corners[0].y, lib.read(got.name)?), ([5, 6, 7, 0, 0], 6.0, b'a'));
    assert!(matches!(library()?.reverse(0, given, 0), Err(Error::Foreign(_))));
    let middle = lib.find_middle()?;
    assert_eq!(call(&mut lib, middle, (a, b))?.y, 4.0);
    Ok(())
}

#[test]
fn unions_and_bit_fields() -> Result<()> {
    let mut lib = library()?;
    let mut value = number::default();
    value.set_whole(&lib, 4)?;
    assert_eq!(lib.negate(value)?.whole(&lib), -4);
    let tagged = lib.alloc::<tagged>(1)?;
    lib.write(tagged.integer(), 0x2_0001)?;
    assert_eq!((lib.read(tagged.high())?, lib.read(tagged.ptr())?.low(&lib)), (2, 1));

    let bits = lib.alloc_value(flags { small: 7, negative: -16, yes: true, wide: 100 })?;
    assert_eq!(lib.sum_flags(&bits)?, 92);
    lib.set_flags(&bits)?;
    assert_eq!((bits.negative().get(&lib)?, bits.wide().get(&lib)?), (-7, 1 << 59));
    bits.wide().set(&lib, 1)?;
    assert!(bits.small().set(&lib, 8).is_err() && bits.negative().set(&lib, 16).is_err());
    assert!(matches!(lib.read(bits.ptr())?, flags { small: 5, negative: -7, yes: true, wide: 1 }));
    Ok(())
}

#[test]
fn callbacks_borrow_until_their_scope_ends() -> Result<()> {
    let (mut lib, mut seen) = (library()?, Vec::new());
    let values = lib.alloc_slice(&[1, 2, 3])?;
    let visitor = scope(|scope| {
        let visitor = scope.callback(&lib, |lib, (_, value)| {
            seen.push(value);
            lib.add(value, 10)
        })?;
        assert_eq!(lib.visit(&values, 3, visitor, NULL)?, 36);
        let combine = scope.callback(&lib, |_, (a, b, mut c): (point, mixed, large)| {
            c.words[0] += i64::from(b.count);
            Ok(large { corners: [a, a], ..c })
        })?;
        assert_eq!(lib.through(combine)?, 11.0);
        Ok(visitor)
    })?;
    assert_eq!(seen, [1, 2, 3]);
    assert!(lib.visit(&values, 3, visitor, NULL).unwrap_err().trap().is_some());
    Ok(())
}

#[test]
fn callbacks_take_variable_arguments() -> Result<()> {
    let (mut lib, count) = (library()?, std::cell::Cell::new(0));
    let check = |lib: &Guest, mut rest: Rest| {
        assert_eq!((rest.take(lib)?, rest.take(lib)?), (1_i32, 2.5_f64));
        assert_eq!((0..5).map(|_| rest.take(lib)).collect::<Result<Vec<i32>>>()?, [3, 4, 5, 6, 7]);
        count.update(|count| count + 1);
        Ok(())
    };
    scope(|scope| {
        let direct = scope.callback(&lib, |lib, (_, rest)| check(lib, rest))?;
        let listed = scope.callback(&lib, |lib, (_, list): (_, Ptr<_>)| check(lib, Rest::from_va_list(lib, list)?))?;
        lib.report(direct)?;
        lib.report_list(listed)
    })?;
    assert_eq!(count.get(), 2);
    Ok(())
}

#[test]
fn a_thrown_error_leaves_the_library_usable() -> Result<()> {
    for (zero_base, by_jump) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut lib = features::instantiate(&Config::new().zero_base(zero_base).return_by_jump(by_jump))?;
        let (fail, values) =
            (lib.callback(|lib, ()| Err(lib.throw(Error::host("thrown"))))?, lib.alloc_slice(&[1, 2])?);
        for depth in 0..1000 {
            assert_eq!(lib.fail_deep(depth, fail.func()).unwrap_err().to_string(), "thrown");
        }
        // It ends only the innermost call.
        let catch = lib
            .callback(move |lib, (_, value): (_, i32)| Ok(value + i32::from(lib.fail_deep(3, fail.func()).is_err())))?;
        assert_eq!(lib.visit(&values, 2, catch.func(), NULL)?, 5);
        assert_eq!(lib.throw(Error::host("outside a callback")).to_string(), "outside a callback");
        assert_eq!(lib.add(1, 2)?, 3);
    }
    Ok(())
}

#[test]
fn bindings_refuse_another_module() -> Result<()> {
    assert!(matches!(jpeg::instantiate(&Config::new())?.add(1, 2), Err(Error::Interface(_))));
    let message = features::module()?.check_bindings("features", "0").unwrap_err().to_string();
    assert!(message.contains("was built from other declarations"), "{message}");
    Ok(())
}
