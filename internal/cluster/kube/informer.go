package kube

import (
	"context"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
)

const byTopic = "topic"

// informer indexes each object by the same topics that its changes are published on.
type informer struct {
	cache.SharedIndexInformer
	started atomic.Bool
	lastErr atomic.Pointer[error]
}

type lister[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func newInformer[T any, List runtime.Object](h *hub, source lister[List], filter metav1.ListOptions, trim func(*T), topics func(*T) []string) *informer {
	filtered := func(options metav1.ListOptions) metav1.ListOptions {
		options.LabelSelector, options.FieldSelector = filter.LabelSelector, filter.FieldSelector
		return options
	}
	listWatch := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			return listTrimmed(ctx, source, filter, trim)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return source.Watch(ctx, filtered(options))
		},
	}
	topicsOf := func(object any) []string {
		if typed := stateOf[T](object); typed != nil {
			return topics(typed)
		}
		return nil
	}
	example, _ := any(new(T)).(runtime.Object)
	i := &informer{SharedIndexInformer: cache.NewSharedIndexInformer(listWatch, example, 0,
		cache.Indexers{byTopic: func(object any) ([]string, error) { return topicsOf(object), nil }})}

	// These three fail only on an informer that has started.
	_ = i.SetTransform(func(object any) (any, error) {
		if typed, ok := object.(*T); ok {
			trim(typed)
		}
		return object, nil
	})
	_ = i.SetWatchErrorHandlerWithContext(func(ctx context.Context, reflector *cache.Reflector, err error) {
		i.lastErr.Store(&err)
		cache.DefaultWatchErrorHandler(ctx, reflector, err)
	})
	_, _ = i.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { h.publish(topicsOf(object)) },
		UpdateFunc: func(old, object any) { h.publish(append(topicsOf(old), topicsOf(object)...)) },
		DeleteFunc: func(object any) { h.publish(topicsOf(object)) },
	})
	return i
}

// stateOf returns an event's object, which for a delete that the watch has missed is the last that it saw, or nil.
func stateOf[T any](object any) *T {
	if gone, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = gone.Obj
	}
	typed, _ := object.(*T)
	return typed
}

// listTrimmed reads in pages, and trims each as it comes. The informer's own list
// is one answer from the watch cache, which would hold every whole pod at once.
func listTrimmed[T any, List runtime.Object](ctx context.Context, source lister[List], filter metav1.ListOptions, trim func(*T)) (runtime.Object, error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page, err := source.List(ctx, options)
		if err != nil {
			return nil, err
		}
		return page, meta.EachListItem(page, func(object runtime.Object) error {
			if typed, ok := any(object).(*T); ok {
				trim(typed)
			}
			return nil
		})
	})
	list, _, err := pages.ListWithAlloc(ctx, filter)
	return list, err
}

func indexed[T any](i *informer, topic string) []*T {
	objects, _ := i.GetIndexer().ByIndex(byTopic, topic) // fails only for an unknown index
	typed := make([]*T, len(objects))
	for n, object := range objects {
		typed[n], _ = object.(*T)
	}
	return typed
}

func named[T any](i *informer, namespace, name string) *T {
	object, _, _ := i.GetStore().GetByKey(namespace + "/" + name) // a store in memory does not fail
	typed, _ := object.(*T)
	return typed
}
