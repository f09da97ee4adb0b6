//! Summaries of noisy measurements.

/// The lower quartile, the median and the upper quartile.
pub fn quartiles(samples: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let mut sorted: Vec<f64> = samples.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| sorted[(quarter * (sorted.len() - 1) + 2) / 4])
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    quartiles(samples)[1]
}

pub fn geometric_mean(ratios: impl IntoIterator<Item = f64>) -> f64 {
    let logarithms: Vec<f64> = ratios.into_iter().map(f64::ln).collect();
    (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp()
}

/// A ratio as growth in percent.
pub fn percent(ratio: f64) -> f64 {
    100.0 * (ratio - 1.0)
}
