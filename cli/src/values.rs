//! The values that the options of several commands take.

/// A number of bytes, with an optional binary unit.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let unit = text.trim_start_matches(|character: char| character.is_ascii_digit());
    let shift = match unit.to_ascii_uppercase().as_str() {
        "" | "B" => Some(0),
        "K" | "KB" | "KIB" => Some(10),
        "M" | "MB" | "MIB" => Some(20),
        "G" | "GB" | "GIB" => Some(30),
        _ => None,
    };
    let number = text[..text.len() - unit.len()].parse::<u64>().ok();
    let size = number.zip(shift).and_then(|(n, shift)| n.checked_mul(1 << shift));
    size.ok_or("expected a whole number with an optional K, M or G, such as 64M")
}

/// How a guest's functions return.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Returns {
    Ret,
    Jump,
}
