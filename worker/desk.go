package worker

func keepDesk() {}
