//! The kernels that run on each SM, and the products of cuBLASLt.

use std::collections::BTreeSet;

use serde_json::json;

use crate::driver::*;
use crate::gpu_client::*;
use crate::support::{assert_near, program, text, with_fault};

#[test]
fn every_sm_is_visited_in_a_new_order_and_gives_one_hash() {
    let program = program(|_| {
        let [first, second] = [0, 1].map(|index| Sms::on(Gpu::open(index)));
        let runs = [(&first, 1, 8), (&first, 1, 8), (&second, 1, 8), (&first, 2, 8), (&first, 1, 9)]
            .map(|(sms, seed, steps)| sms.run(c"fc_sm_fp16", seed, steps));
        for reports in &runs {
            assert!(reports.iter().all(|report| report[..4] == [0, 0, 0, reports[0][3]] && report[5] > 0));
            assert!(reports.iter().map(sm_of).collect::<BTreeSet<_>>().into_iter().eq(0..first.count));
        }
        assert_ne!(sm_of(&runs[0][0]), sm_of(&runs[1][0]));
        (first.count, first.shared_bytes >> 10, runs.each_ref().map(|reports| reports[0][3] == runs[0][0][3]))
    });
    let same = [true, true, true, false, false];
    assert_eq!(program.run("machine = 'hgx-h100-8'", ""), json!([132, 227, same]));
    assert_eq!(program.run("machine = 'dgx1-v100-8'", ""), json!([80, 96, same]));
}

#[test]
fn the_driver_refuses_what_the_gpu_cannot_do() {
    let program = program(|_| {
        let sms = Sms::on(Gpu::open(0));
        let unasked = sms.try_launch(c"fc_sm_fp32", 256, sms.shared_bytes, [1, 1]);
        let too_much = try_call("cuFuncSetAttribute", &[sms.gpu.function(c"fc_sm_fp32"), 8, sms.shared_bytes + 1]);
        let products = [BF16, E4M3].map(|dtype| {
            (!symbol("cublasLtCreate").is_null()).then(|| Product::new(sms.gpu, 256, dtype).multiply(1.0))
        });
        (unasked, too_much, try_make("cuModuleLoadData", &[SM80.as_ptr() as u64]).err(), products)
    });
    assert_eq!(program.run("machine = 'dgx1-v100-8'", ""), json!([1, 1, 218, [15, 15]]));
    assert_eq!(program.run("machine = 'a100-sxm-4'", ""), json!([1, 1, null, [0, 15]]));
    assert_eq!(program.run("machine = 'h200-vm-1'", ""), json!([1, 1, null, [0, 0]]));
    assert_eq!(program.run(&with_fault("kind = 'no-cublaslt'"), ""), json!([1, 1, null, [null, null]]));
}

#[test]
fn a_product_is_right_only_if_everything_matches() {
    let program = program(|_| {
        let product = Product::new(Sms::on(Gpu::open(0)).gpu, 512, BF16).fill();
        let wrong = |product: Product, alpha, seed, negated| {
            assert_eq!(product.multiply(alpha), 0);
            product.wrong_columns(seed, negated)
        };
        [
            wrong(product, 1.0, 7, 0),
            wrong(product, -1.0, 7, 1),
            wrong(product, -1.0, 7, 0),
            wrong(product, 1.0, 8, 0),
            wrong(Product { dtype: E4M3, ..product }, 1.0, 7, 0),
            wrong(Product { sums: product.workspace, ..product }, 1.0, 7, 0),
            wrong(Product { a: product.b, b: product.a, ..product }, 1.0, 7, 0),
        ]
    });
    assert_eq!(program.run("machine = 'h200-vm-1'", ""), json!([0, 0, 512, 512, 512, 512, 512]));
}

#[test]
fn wrong_arithmetic_spoils_only_its_gpu_sm_and_format() {
    // It names each kernel that went wrong, with the SMs of its wrong answers and those of its wrong hashes.
    let program = program(|_| {
        let [bad, good] = [0, 1].map(|index| Sms::on(Gpu::open(index)));
        let mut found = Vec::new();
        for name in [c"fc_sm_shared", c"fc_sm_fp64", c"fc_sm_fp64", c"fc_sm_bf16", c"fc_sm_load"] {
            let (reports, hash) = (bad.run(name, 1, 4), good.run(name, 1, 4)[0][3]);
            let sms = |is_wrong: &dyn Fn(&&Report) -> bool| match Vec::from_iter(
                reports.iter().filter(is_wrong).map(sm_of),
            ) {
                all if all.len() == reports.len() && reports.iter().all(|report| report[3] == reports[0][3]) => {
                    "all".into()
                }
                some => format!("{some:?}"),
            };
            let (answers, hashes) = (sms(&|report| report[0] > 0), sms(&|report| report[3] != hash));
            found.push(format!("{} {answers} {hashes}", &name.to_str().unwrap()[6..]));
        }
        for (name, dtype) in [("bf16", BF16), ("fp8", E4M3)] {
            let product = Product::new(bad.gpu, 256, dtype).fill();
            product.multiply(1.0);
            found.push(format!("{name} product {}", product.wrong_columns(7, 0)));
        }
        found.retain(|line| !line.ends_with("[] []") && !line.ends_with("product 0"));
        found.join(", ")
    });
    for (fields, expected) in [
        ("sm = 77, format = 'fp64'", "fp64 [77] [77], fp64 [77] [77]"),
        ("sm = 77, format = 'fp64', times = 1", "fp64 [77] [77]"),
        ("sm = 0, format = 'bf16', only_random = true", "bf16 [] [0], load [] [0]"),
        ("format = 'bf16'", "bf16 all all, load [] all, bf16 product 256"),
        ("sm = 131, format = 'fp8'", "fp8 product 1"),
        ("after = '1h'", ""),
    ] {
        assert_eq!(program.run(&with_fault(&format!("kind = 'wrong-arithmetic', gpus = [0], {fields}")), ""), expected);
    }
    assert_eq!(program.run(&with_fault("kind = 'bad-shared-memory', sm = 5"), ""), "shared [5] []");
}

#[test]
fn slow_arithmetic_takes_more_cycles_at_the_same_clock() {
    let program = program(|_| {
        let sms = Sms::on(Gpu::open(0));
        let ([load, clock], product) = (sms.load(5000), Product::new(sms.gpu, 8192, BF16).fill());
        sms.gpu.record(0);
        product.multiply(1.0);
        sms.gpu.record(1);
        [load, clock, 2.0 * 8192f64.powi(3) / sms.gpu.seconds() / 1e12]
    });
    for (fault, expected) in [
        ("kind = 'slow', path = 'compute', factor = 0.5, gpus = [1]", [620.0, 1725.0, 678.0]),
        ("kind = 'slow', path = 'compute', factor = 0.5, times = 1", [310.0, 1725.0, 678.0]),
        ("kind = 'slow', path = 'compute', factor = 0.5", [310.0, 1725.0, 339.0]),
        ("kind = 'busy'", [310.0, 1725.0, 339.0]),
    ] {
        let rates = program.run(&with_fault(fault), "");
        (0..3).for_each(|index| assert_near(&rates[index], expected[index]));
    }
}

#[test]
fn misuse_of_the_arithmetic_is_rejected() {
    let program = program(|case| {
        let [sms, other] = [0, 1].map(|index| Sms::on(Gpu::open(index)));
        let product = Product::new(sms.gpu, 256, BF16).fill();
        sms.run(c"fc_sm_int8", 1, 1);
        match case {
            "256 threads" => sms.try_launch(c"fc_sm_int8", 128, sms.shared_bytes, [1, 1]),
            "two blocks fit" => sms.try_launch(c"fc_sm_int8", 256, 64 << 10, [1, 1]),
            "not zeroed" => sms.try_launch(c"fc_sm_int8", 256, sms.shared_bytes, [1, 1]),
            "an alpha of 1" => product.multiply(2.0),
            "overlaps" => Product { a: product.d, ..product }.multiply(1.0),
            "a handle of another context" => Product { gpu: other.gpu, ..product }.multiply(1.0),
            _ => Product { description: product.library, ..product }.multiply(1.0),
        };
        sms.gpu.sync();
    });
    for case in [
        "256 threads",
        "two blocks fit",
        "not zeroed",
        "an alpha of 1",
        "overlaps",
        "a handle of another context",
        "another kind",
    ] {
        let output = program.output("machine = 'a100-sxm-4'", case);
        assert_eq!(output.status.code(), Some(125), "{case}");
        assert!(text(&output.stderr).contains(case), "{}", text(&output.stderr));
    }
}
