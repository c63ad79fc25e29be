//go:build !linux

package worker

func unmapStartupPages() error { return nil }
