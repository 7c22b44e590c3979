using System.Runtime.InteropServices;

namespace Frit;

/// <summary>Owns an item. Each call takes a share of its own, so disposing never frees what is in use.</summary>
internal sealed class Handle : SafeHandle
{
    public Handle(nint item) : base(0, ownsHandle: true) => SetHandle(item);

    public override bool IsInvalid => handle == 0;

    public nint Share()
    {
        var isHeld = false;
        DangerousAddRef(ref isHeld);
        var share = Abi.frit_item_share(handle);
        DangerousRelease();
        return share;
    }

    protected override bool ReleaseHandle()
    {
        Abi.frit_item_free(handle);
        return true;
    }
}
