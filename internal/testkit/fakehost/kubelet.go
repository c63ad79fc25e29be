package fakehost

import (
	"context"
	"fmt"
	"net"
	"strings"

	"google.golang.org/grpc"
	kubelet "k8s.io/kubelet/pkg/apis/podresources/v1"
)

const podResourcesDir = "var/lib/kubelet/pod-resources"

// Assign has the kubelet's PodResources API say that a device plugin gave
// devices to the pod "namespace/name". The first call opens the socket, for
// which the host's root must be at most 64 bytes long.
func (h *Host) Assign(pod, resource string, deviceIDs ...string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.assigned == nil {
		h.mkdir(podResourcesDir)
		socket, err := new(net.ListenConfig).Listen(context.Background(), "unix", h.path(podResourcesDir+"/kubelet.sock"))
		if err != nil {
			return fmt.Errorf("open the kubelet's socket: %w", err)
		}
		server := grpc.NewServer()
		kubelet.RegisterPodResourcesListerServer(server, podResources{host: h})
		go func() { _ = server.Serve(socket) }() // it ends with Stop
		h.cleanups = append(h.cleanups, server.Stop)
		h.assigned = map[string]map[string][]string{}
	}
	if h.assigned[pod] == nil {
		h.assigned[pod] = map[string][]string{}
	}
	h.assigned[pod][resource] = deviceIDs
	return nil
}

type podResources struct {
	kubelet.UnimplementedPodResourcesListerServer
	host *Host
}

func (p podResources) List(context.Context, *kubelet.ListPodResourcesRequest) (*kubelet.ListPodResourcesResponse, error) {
	var reply kubelet.ListPodResourcesResponse
	p.host.do(func() {
		for pod, resources := range p.host.assigned {
			container := &kubelet.ContainerResources{Name: "main"}
			for resource, ids := range resources {
				container.Devices = append(container.Devices, &kubelet.ContainerDevices{ResourceName: resource, DeviceIds: ids})
			}
			namespace, name, _ := strings.Cut(pod, "/")
			reply.PodResources = append(reply.PodResources, &kubelet.PodResources{
				Namespace: namespace, Name: name, Containers: []*kubelet.ContainerResources{container},
			})
		}
	})
	return &reply, nil
}
