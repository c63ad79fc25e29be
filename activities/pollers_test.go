package activities

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

func TestTheWarningComesBeforeThePollerLimit(t *testing.T) {
	assert.Equal(t, contract.LevelOK, judgePollers(943, 2, 1200).Level)
	assert.Equal(t, contract.LevelOK, judgePollers(5000, 2, 20000).Level)
	assert.Equal(t, contract.LevelWarning, judgePollers(5000, 2, 1200).Level)

	near := judgePollers(944, 2, 1200)
	assert.Equal(t, contract.LevelWarning, near.Level)
	assert.Contains(t, near.Detail, "960 polls")
	assert.Contains(t, near.Fix, "frontend.namespaceCount to 1440")
}
