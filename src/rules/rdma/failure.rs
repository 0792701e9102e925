//! The rule, the meaning and the next step for each way in which a route can fail.

use crate::analysis::rdma::Cause;
use crate::model::{Action, Finding, Part, RdmaResult, Severity};
use crate::rules::nccl::memlock_limit;
use crate::rules::network::{gdr_unavailable, ib_retry_exceeded, net_errors, rdma_error, roce_gid};
use crate::rules::pcie::acs_redirect;
use crate::rules::repair_steps::{CHECK_NETWORK, RESEAT_CARD};

/// `what` names the transfers. The finding has a subject only if the configuration is at fault, and no adapter.
pub fn finding(result: &RdmaResult, cause: Cause, what: &str) -> Finding {
    let error = result.failure.as_ref().map(|failure| failure.error.to_string()).unwrap_or_default();
    let of = |rule: &crate::rules::Rule, meaning: &str| {
        rule.finding(Severity::Fail, format!("{what} {meaning}: {error}")).brief(meaning)
    };
    let configured = |finding: Finding| finding.about([Part::Config]).action(Action::FixConfig);
    let own = |meaning| of(&rdma_error::RULE, meaning);
    let found = match cause {
        Cause::NoAnswer | Cause::WentSilent if result.route.is_loopback() => {
            let silent = of(&ib_retry_exceeded::RULE, "got no answer, although no cable is involved");
            silent.only_step(RESEAT_CARD).first_step(rdma_error::RULE.next_steps[0])
        }
        Cause::NoAnswer => of(&ib_retry_exceeded::RULE, "got no answer")
            .only_step(CHECK_NETWORK)
            .detail("loopback works, which leaves the cable, the switch and its settings"),
        Cause::WentSilent => of(&ib_retry_exceeded::RULE, "stopped being answered").only_step(CHECK_NETWORK),
        Cause::AddressUnresolved => own("found no way to the other port's address")
            .only_step(CHECK_NETWORK)
            .first_step("Check the port's address, VLAN and routes, with `ping -I` from its interface."),
        Cause::LargePacketsLost => {
            let mtu = result.mtu_bytes.map(|bytes| format!(" of {bytes} bytes")).unwrap_or_default();
            let meaning =
                format!("get no answer when large, while small ones do, so the path drops packets at the MTU{mtu}");
            let step = "Raise the MTU of the switch port to that of the adapter's interface, or lower the interface's.";
            of(&rdma_error::RULE, &meaning).action(Action::FixConfig).only_step(step)
        }
        Cause::HeavyLoss => of(&net_errors::RULE, "lost so many packets that they ran out of retries"),
        Cause::MtuMismatch => own("were refused as invalid, as when the two ends disagree on the MTU")
            .action(Action::FixConfig)
            .only_step("Compare `active_mtu` in `ibv_devinfo` at both ends."),
        Cause::BadPartition => configured(own("could not join their partition"))
            .only_step("Check NCCL_IB_PKEY, which is an index into the port's table of partition keys."),
        Cause::BadGid => configured(of(&roce_gid::RULE, "could not use the chosen GID")),
        Cause::NoLockedMemory => Finding {
            severity: Severity::Warn,
            ..configured(of(&memlock_limit::RULE, "could not lock their 24 MiB for each port"))
        },
        Cause::NoGpuDirect => {
            let missing = of(&gdr_unavailable::RULE, "could not register GPU memory, so GPUDirect RDMA is missing");
            Finding { severity: Severity::Warn, ..configured(missing) }.only_step(gdr_unavailable::RULE.next_steps[0])
        }
        Cause::GpuMemoryBlocked => configured(of(&acs_redirect::RULE, "were refused access to GPU memory"))
            .detail("host memory works, so ACS or the IOMMU blocks the way from the adapter to the GPU"),
        Cause::Unopenable => own("could not open the adapter")
            .action(Action::FixConfig)
            .only_step("Check that the job may open the adapter's device in /dev/infiniband."),
        Cause::Other => own("failed"),
    };
    Finding { path: Some(result.route.path()), ..found }
}
