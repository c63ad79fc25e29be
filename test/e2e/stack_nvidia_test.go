package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

const nvidiaResource = "nvidia.com/gpu"

var (
	// NVIDIA's DaemonSets tolerate the usual taint of GPU nodes, and no other that matters here.
	nvidiaTolerations = []testenv.PodOption{testenv.Tolerating(nvidiaResource)}

	// The plugin keeps NVML open for its health checks, and lists a GPU as unhealthy until it is restarted.
	nvidiaPlugin = daemon{
		name: "plugin", image: "nvcr.io/nvidia/k8s-device-plugin:v0.20.0", holds: "nvidia-device-plugin", offers: nvidiaResource, options: nvidiaTolerations,
	}
	nvidiaDRADriver = daemon{name: "kubelet-plugin", image: "registry.k8s.io/dra-driver-nvidia/dra-driver-nvidia-gpu:v0.4.0", options: nvidiaTolerations}
	dcgmExporter    = daemon{name: "exporter", image: "nvcr.io/nvidia/k8s/dcgm-exporter:4.5.3-4.8.2-distroless", holds: "dcgm-exporter"}
)

func placedBy(d daemon, label string) daemon {
	d.label, d.options = "nvidia.com/gpu.deploy."+label, nvidiaTolerations
	return d
}

func TestStackNVIDIAGPUOperator(t *testing.T) {
	s := newScene(t, setup{noAgent: true})
	driver := s.client("driver", "nvidia.com/gpu.deploy.driver", "true")
	s.host = s.newHost("operator", fakehost.WithNVIDIAOperator(string(driver.UID)))
	s.startAgent()
	plugin, exporter := s.runDaemon(placedBy(nvidiaPlugin, "device-plugin")), s.runDaemon(placedBy(dcgmExporter, "dcgm-exporter"))
	job := s.work(asking(nvidiaResource))
	s.offer(nvidiaResource, 1)

	r := s.recoverStack(api.MethodVendor, job, plugin, exporter)

	s.assertUntouched(driver)
	assert.Len(t, s.evictions(""), 1, "labels pause the Operator's clients")
	assert.Subset(t, checkNames(r.status()), []string{"nvml", "mig-instances", "allocatable"})
	assert.Equal(t, fakehost.OperatorMIG(), s.host.MIG(fakehost.GPU0))
}

func TestStackNVIDIAHostDriver(t *testing.T) {
	s := onStack(t, fakehost.WithNVIDIAHostDriver())
	plugin, exporter := s.runDaemon(nvidiaPlugin), s.runDaemon(dcgmExporter)
	job := s.work(asking(nvidiaResource))
	s.offer(nvidiaResource, 1)

	r := s.recoverStack(api.MethodVendor, job, plugin, exporter)

	assert.Subset(t, checkNames(r.status()), []string{"row-remapping", "allocatable"})
	assert.True(t, s.host.Persistent(fakehost.GPU0))
	assert.True(t, s.host.ServiceActive(fakehost.DCGMUnit))
	assert.Contains(t, s.doctor()["clients"], "only after the taint is off")
}

func TestStackNVIDIADRADriver(t *testing.T) {
	s := onStack(t, fakehost.WithAL2023())
	// With NVMLDeviceHealthCheck it keeps NVML open. Its slice outlives a short stop.
	checking := nvidiaDRADriver
	checking.holds = "gpu-kubelet-plugin"
	driver, exporter := s.runDaemon(checking), s.runDaemon(dcgmExporter)
	create(s, testenv.Slice("gpu.nvidia.com", s.node.Name, s.host.GPUs()...))
	job := s.work(testenv.Claiming("job"))
	s.claim("job", testenv.SliceDevice("gpu.nvidia.com", s.node.Name, 0), job)

	r := s.recoverStack(api.MethodVendor, job, exporter, driver)

	s.assertGoneInOrder(exporter.pod, driver.pod)
	assert.Contains(t, checkNames(r.status()), "resourceslice")
}

func TestADRADriverThatHoldsNothingStartsAgainOnNewMIGInstances(t *testing.T) {
	s := onStack(t, fakehost.WithAL2023(), fakehost.WithMIG(fakehost.OperatorMIG()...))

	job, driver := s.work(), s.runDaemon(nvidiaDRADriver)
	awaitJSON(s, "the worker to have seen the driver", func(plan api.Plan) bool { return len(plan.Stop) > 0 }, "plan", s.node.Name, "--gpu", fakehost.GPU0)

	s.recoverStack(api.MethodVendor, job, driver)
}
