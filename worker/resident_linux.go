package worker

import (
	"debug/elf"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// unmapStartupPages lets go of the binary's read-only pages. Start-up touches nearly all of them, and
// most are Kubernetes code that an agent never runs again. The kernel maps back in those that it does.
func unmapStartupPages() error {
	binary, err := elf.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer binary.Close()
	page := uint64(os.Getpagesize())
	for _, segment := range binary.Progs {
		// Only a segment that is never written loses nothing, and only a fixed binary is where its headers say.
		if binary.Type != elf.ET_EXEC || segment.Type != elf.PT_LOAD || segment.Flags&elf.PF_W != 0 || segment.Vaddr%page != 0 {
			continue
		}
		length := segment.Filesz / page * page
		if _, _, errno := unix.Syscall(unix.SYS_MADVISE, uintptr(segment.Vaddr), uintptr(length), unix.MADV_DONTNEED); errno != 0 {
			return fmt.Errorf("madvise: %w", errno)
		}
	}
	return nil
}
