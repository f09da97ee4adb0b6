//! Makes up profiles, which must never change what a program does. The tests of the rewriter and the command share this.

/// A `profile` with made-up numbers for each function that ran in it, and for a few of the others.
pub fn scramble(profile: &[u8], seed: u64) -> Vec<u8> {
    // This is SplitMix64.
    let mut state = seed;
    let mut below = |limit: u64| {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) % limit
    };
    let mut words = Vec::from_iter(profile.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)));
    let (mut records, mut rest) = (Vec::new(), &mut words[..]);
    while let Some(&mut [first, _, count]) = rest.split_off_mut(..3) {
        let blocks = rest.split_off_mut(..2 * count as usize).expect("the record is whole");
        if blocks.iter().any(|&word| word != 0) || below(16) == 0 {
            records.push((first >> 32, blocks));
        }
    }

    let addresses = Vec::from_iter(records.iter().map(|record| record.0));
    // Few callees are inlined unless all of their blocks seem to have run.
    let cold_percent = [0, 5, 40][below(3) as usize];
    for (_, blocks) in records {
        let largest = 10u64.pow(3 + below(3) as u32);
        for [count, second] in blocks.as_chunks_mut().0 {
            *count = if below(100) < cold_percent { 0 } else { 1 + below(largest) };
            let voted = Some(*second as u32).filter(|_| *second >> 32 != 0).map(u64::from);
            *second = match (voted, below(4)) {
                (Some(target), 0 | 1) => target | *count << 32,
                (Some(_), _) | (None, 0) => addresses[below(addresses.len() as u64) as usize] | *count << 32,
                (None, _) => below(*count + 1),
            };
        }
    }
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}
