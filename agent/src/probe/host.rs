//! The facts of the host, from its files and environment.

use std::path::Path;

use gpumatrix_matrix::facts::Facts;

/// Names that only the GPUs of Tegra chips have. GB10 is integrated too, and is not one.
const TEGRA_GPUS: [&str; 5] = ["Tegra", "Xavier", "Orin", "Thor", "(nvgpu)"];

/// `root` is the root of the file system. In a container only the GPU's name may give a Tegra away.
pub(super) fn survey(root: &Path, gpu_name: Option<&str>) -> Facts {
    let exists = |path: &str| root.join(path).exists();
    let has = |path: &str, word: &str| {
        std::fs::read(root.join(path))
            .is_ok_and(|text| String::from_utf8_lossy(&text).to_lowercase().contains(word))
    };
    let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let mut facts = Facts::default();
    facts.set("os", std::env::consts::OS);
    facts.set("arch", std::env::consts::ARCH);
    // A kernel that the user built has its own name, but still needs WSL's graphics library.
    let library_path = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let has_dxcore = exists("dev/dxg")
        || std::env::split_paths(&library_path).any(|folder| folder.join("libdxcore.so").exists());
    facts.set("wsl", cfg!(unix) && (has("proc/sys/kernel/osrelease", "microsoft") || has_dxcore));
    let is_tegra = exists("etc/nv_tegra_release")
        || has("sys/devices/soc0/family", "tegra")
        || has("proc/device-tree/compatible", "nvidia,tegra")
        || gpu_name.is_some_and(|name| name.split(' ').any(|word| TEGRA_GPUS.contains(&word)));
    facts.set("tegra", is_tegra);
    let is_container = exists(".dockerenv")
        || exists("run/.containerenv")
        || ["container", "KUBERNETES_SERVICE_HOST", "APPTAINER_CONTAINER"].into_iter().any(is_set)
        || std::env::var("USERNAME")
            .is_ok_and(|user| ["ContainerAdministrator", "ContainerUser"].contains(&&*user));
    facts.set("container", is_container);
    // A Windows service, as a runner usually is, has no session name.
    facts.set(
        "display",
        if cfg!(windows) {
            is_set("SESSIONNAME")
        } else {
            is_set("DISPLAY") || is_set("WAYLAND_DISPLAY")
        },
    );
    if let Ok(version) = std::fs::read_to_string(root.join("sys/module/nvidia/version")) {
        facts.set("driver.version", version.trim());
    }
    facts
}

#[cfg(test)]
mod tests {
    use gpumatrix_matrix::facts::Value;

    use super::*;

    fn is(fact: &str, file: &str, contents: &str, gpu: &str) -> bool {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
        survey(root.path(), Some(gpu)).get(fact) == Some(&Value::Bool(true))
    }

    #[test]
    fn tegra_is_distinct_from_server_arm_and_gb10() {
        assert!(is("tegra", "etc/nv_tegra_release", "# R32 (release)", ""));
        assert!(is("tegra", "proc/device-tree/compatible", "nvidia,p3737\0nvidia,tegra234\0", ""));
        assert!(is("tegra", ".dockerenv", "", "NVIDIA Thor"));
        assert!(!is("tegra", "sys/devices/soc0/soc_id", "jep106:036b:0241", "NVIDIA GH200 480GB"));
        assert!(!is("tegra", "sys/devices/soc0/soc_id", "", "NVIDIA GB10"));
    }

    #[test]
    #[cfg(unix)]
    fn wsl_is_told_by_its_kernel() {
        assert!(is("wsl", "proc/sys/kernel/osrelease", "6.6.87.2-microsoft-standard-WSL2", ""));
        assert!(!is("wsl", "proc/sys/kernel/osrelease", "6.8.0-generic", ""));
    }
}
