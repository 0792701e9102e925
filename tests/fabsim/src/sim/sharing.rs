//! How flows that run at the same time divide their links.

/// A flow's links with their rates, and what it can reach whatever the links.
pub type Demand<'a, Link> = (&'a [(Link, f64)], f64);

/// Max-min fairness: the flows at the tightest link split it, and the others share what is left.
pub fn fair_rates<Link: Copy + PartialEq>(flows: &[Demand<Link>]) -> Vec<f64> {
    struct Pool<Link> {
        link: Link,
        left: f64,
        waiting: f64,
    }
    let mut pools: Vec<Pool<Link>> = Vec::new();
    let mut join = |&(link, left): &(Link, f64)| {
        let index = pools.iter().rposition(|pool| pool.link == link).unwrap_or(pools.len());
        if index == pools.len() {
            pools.push(Pool { link, left, waiting: 0.0 });
        }
        pools[index].waiting += 1.0;
        index
    };
    let uses: Vec<Vec<usize>> = flows.iter().map(|(links, _)| links.iter().map(&mut join).collect()).collect();
    let mut rates = vec![0.0; flows.len()];
    let mut unsettled: Vec<_> = (0..flows.len()).collect();
    while !unsettled.is_empty() {
        for &flow in &unsettled {
            rates[flow] =
                uses[flow].iter().fold(flows[flow].1, |least, &pool| least.min(pools[pool].left / pools[pool].waiting));
        }
        let lowest = unsettled.iter().fold(f64::MAX, |least, &flow| least.min(rates[flow]));
        for flow in unsettled.extract_if(.., |flow| rates[*flow] <= lowest) {
            for &pool in &uses[flow] {
                pools[pool].left -= lowest;
                pools[pool].waiting -= 1.0;
            }
        }
    }
    rates
}
