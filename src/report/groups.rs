//! Grouping and counting that keep the order of appearance.

/// Each distinct item with its number, the most frequent first, then in order of appearance.
pub fn tally<T: std::hash::Hash + Eq + Clone>(items: impl Iterator<Item = T>) -> Vec<(T, usize)> {
    let groups = group_by(items, T::clone).into_iter();
    let mut counts: Vec<_> = groups.map(|group| (group[0].clone(), group.len())).collect();
    counts.sort_by_key(|entry| std::cmp::Reverse(entry.1));
    counts
}

/// Items with equal keys, in order of appearance. No group is empty.
pub fn group_by<T, K: std::hash::Hash + Eq>(
    items: impl Iterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let mut places = std::collections::HashMap::new();
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}
