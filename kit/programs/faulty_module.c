// A kernel module that warns as it is loaded, and then has the kernel follow a null pointer.
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/vermagic.h>

static struct mutex *volatile no_lock;

static __always_inline void complain(void) { WARN_ON(!no_lock); }

static noinline int take_lock(void)
{
	complain();
	mutex_lock(no_lock);
	return no_lock != NULL;
}

int init_module(void) { return -take_lock(); }

// What modpost would add.
__section(".gnu.linkonce.this_module") struct module __this_module = {
	.name = "faulty",
	.init = init_module,
};
MODULE_INFO(name, "faulty");
MODULE_INFO(vermagic, VERMAGIC_STRING);
MODULE_INFO(retpoline, "Y");
MODULE_LICENSE("GPL");
