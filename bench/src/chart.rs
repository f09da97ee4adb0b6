//! The README's bar chart, as SVG.

const COLOURS: [&str; 3] = ["#0072b2", "#e69f00", "#999999"];
const MARGIN: f64 = 16.0;
const BAR: f64 = 24.0;
const GAP: f64 = 14.0;
/// Where the tallest bar ends, and where the lowest starts.
const PLOT: [f64; 2] = [72.0, 270.0];

/// Draws a group of bars for each of `groups`. A series has a name, and a percentage for each group.
pub fn draw(groups: &[&str], series: &[(&str, Vec<f64>)]) -> String {
    let values = || series.iter().flat_map(|(_, values)| values.iter().copied());
    let (lowest, highest) = (values().fold(0.0, f64::min), values().fold(1.0, f64::max));
    let y = |value: f64| PLOT[0] + (PLOT[1] - PLOT[0]) * (highest - value) / (highest - lowest);
    let pitch = BAR * series.len() as f64 + GAP;
    let (width, height) = (2.0 * MARGIN + pitch * groups.len() as f64 - GAP, PLOT[1] + 30.0);

    let rectangle = |x: f64, y: f64, width: f64, height: f64, colour: &str| {
        format!(r#"<rect x="{x}" y="{y:.1}" width="{width}" height="{height:.1}" fill="{colour}"/>"#)
    };
    let text = |x: f64, y: f64, size: u8, anchor: &str, text: &str| {
        format!(r#"<text x="{x}" y="{y:.1}" font-size="{size}" text-anchor="{anchor}">{text}</text>"#)
    };
    let mut lines = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif">"#),
        rectangle(0.0, 0.0, width, height, "white"),
        text(
            MARGIN,
            24.0,
            15,
            "start",
            "Run time over native code, in percent. Same sources and compiler; lower is better.",
        ),
    ];
    for (index, ((name, values), colour)) in series.iter().zip(COLOURS).enumerate() {
        let key = MARGIN + 110.0 * index as f64;
        lines.extend([rectangle(key, 36.0, 12.0, 12.0, colour), text(key + 17.0, 47.0, 13, "start", name)]);
        for (group, &value) in values.iter().enumerate() {
            let (x, top) = (MARGIN + pitch * group as f64 + BAR * index as f64, y(value.max(0.0)));
            lines.push(rectangle(x, top, BAR - 2.0, y(value.min(0.0)) - top, colour));
            lines.push(text(x + BAR / 2.0 - 1.0, top - 4.0, 11, "middle", &(value.round() as i32).to_string()));
        }
    }
    lines.push(rectangle(MARGIN, y(0.0), width - 2.0 * MARGIN, 0.5, "black"));
    for (group, name) in groups.iter().enumerate() {
        lines.push(text(MARGIN + pitch * group as f64 + (pitch - GAP) / 2.0, PLOT[1] + 18.0, 13, "middle", name));
    }
    lines.join("\n") + "\n</svg>\n"
}
