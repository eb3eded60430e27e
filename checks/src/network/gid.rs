//! Whether a RoCE port has the GID that jobs will ask for.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use serde::{Deserialize, Serialize};

use super::finding;

pub(super) const MISSING: &str = "gid-missing";
pub(super) const WRONG: &str = "gid-wrong";

/// The entries of a port's GID table that are in use, by index.
pub type Gids = BTreeMap<u32, Gid>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gid {
    pub address: Ipv6Addr,
    pub is_v2: bool,
}

/// Every port has link-local GIDs. This is the first that comes from an address of its interface,
/// and IPv4 is preferred, as NCCL prefers it.
fn routable(gids: &Gids) -> Option<u32> {
    let all = gids.iter().filter(|(_, gid)| is_routable(gid));
    let best = all.min_by_key(|(_, gid)| gid.address.to_ipv4_mapped().is_none());
    best.map(|(index, _)| *index)
}

fn is_routable(gid: &Gid) -> bool {
    gid.is_v2 && !gid.address.is_unicast_link_local()
}

/// Whether the port has a routable GID, at `index` if jobs name one.
pub(super) fn is_right(gids: &Gids, index: Option<u32>) -> bool {
    match index {
        Some(index) => gids.get(&index).is_some_and(is_routable),
        None => routable(gids).is_some(),
    }
}

/// For a port that is not right. `is_proved` says that it was right before, or that its siblings are.
/// Without that, the site may run RoCE with link-local GIDs, or give the addresses to containers.
pub(super) fn judge(
    gids: &Gids,
    index: Option<u32>,
    is_proved: bool,
    fail: Verdict,
) -> Option<Finding> {
    let verdict = if is_proved { fail } else { Verdict::Warn };
    if !is_proved && index.is_some_and(|index| gids.contains_key(&index)) {
        return None;
    }
    Some(match routable(gids).zip(index) {
        Some((found, wanted)) => {
            let message = format!("has its RoCE v2 GID at index {found}, not {wanted}");
            let advice = Advice::software(
                Remedy::Reboot,
                "An address that returns while a program holds its old GID gets a new index. With the \
                 node idle, take the interface down and up. NCCL 2.21 and later need no NCCL_IB_GID_INDEX.",
            );
            finding(verdict, WRONG, message).diagnose(advice)
        }
        None => {
            let advice = Advice::software(
                Remedy::Reboot,
                "Its interface has no IP address; see `ip address` and the network's service. If you use \
                 link-local GIDs, set network.gid_index.",
            );
            finding(verdict, MISSING, "has no routable RoCE v2 GID").diagnose(advice)
        }
    })
}
